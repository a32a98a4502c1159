"""Python's syntax trees as a grammar, in the notation of grammar.py.

It is narrower than the `ast` module's own, which admits trees such as `1 = x` or an `if` with no body.
It is the same on every version of Python, so that a run is too.
"""

PYTHON = """
module = Module(stmt+ body) | Empty:Module()

stmt = Expr(starred value) | Pass() | Break() | Continue() | Return(starred? value) | Delete(deleted+ targets)
    | Assign(target+ targets, starred value) | AugAssign(place target, operator op, starred value)
    | AnnAssign(name target, expr annotation, starred? value, simple=1)
    | AnnAssignPlace:AnnAssign(place target, expr annotation, starred? value, simple=0)
    | If(expr test, stmt+ body, stmt* orelse) | While(expr test, stmt+ body, stmt* orelse)
    | For(target target, starred iter, stmt+ body, stmt* orelse)
    | AsyncFor(target target, starred iter, stmt+ body, stmt* orelse)
    | With(context+ items, stmt+ body) | AsyncWith(context+ items, stmt+ body)
    | Raise(expr? exc) | RaiseFrom:Raise(expr exc, expr cause) | Assert(expr test, expr? msg)
    | Try(stmt+ body, handler+ handlers, stmt* orelse, stmt* finalbody) | TryFinally:Try(stmt+ body, stmt+ finalbody)
    | TryStar(stmt+ body, typed_handler+ handlers, stmt* orelse, stmt* finalbody)
    | Import(imported_module+ names)
    | ImportFrom(dotted module, imported+ names, level=0)
    | ImportAll:ImportFrom(dotted module, everything! names, level=0)
    | ImportRelative:ImportFrom(level level, dotted? module, imported+ names)
    | ImportAllRelative:ImportFrom(level level, dotted? module, everything! names)
    | Global(identifier+ names) | Nonlocal(identifier+ names) | Match(expr subject, case+ cases)
    | FunctionDef(expr* decorator_list, identifier name, generic* type_params, signature args, expr? returns,
                  stmt+ body)
    | AsyncFunctionDef(expr* decorator_list, identifier name, generic* type_params, signature args, expr? returns,
                       stmt+ body)
    | ClassDef(expr* decorator_list, identifier name, generic* type_params, starred* bases, keyword* keywords,
               stmt+ body)
    | TypeAlias(name name, generic* type_params, expr value)
context = WithItem:withitem(expr context_expr, target? optional_vars)
handler = typed_handler | BareExcept:ExceptHandler(stmt+ body)
typed_handler = ExceptHandler(expr type, identifier? name, stmt+ body)
imported_module = ModuleAlias:alias(dotted name, identifier? asname)
imported = Alias:alias(identifier name, identifier? asname)
everything = Everything:alias(name='*')
generic = TypeVar(identifier name, expr? bound, expr? default_value) | ParamSpec(identifier name, expr? default_value)
    | TypeVarTuple(identifier name, starred? default_value)

expr = place | number | quoted | singleton | Ellipsis:Constant(value=...)
    | Call(expr func, starred* args, keyword* keywords)
    | BoolOp(boolop op, expr+ values) | BinOp(expr left, operator op, expr right) | UnaryOp(unaryop op, expr operand)
    | Compare(expr left, comparison+ pairs) | IfExp(expr test, expr body, expr orelse)
    | Lambda(lambda_signature args, expr body) | NamedExpr(name target, expr value)
    | List(starred* elts) | Tuple(starred* elts) | Set(starred+ elts) | Dict(entry* pairs)
    | ListComp(expr elt, loop+ generators) | SetComp(expr elt, loop+ generators)
    | GeneratorExp(expr elt, loop+ generators) | DictComp(expr key, expr value, loop+ generators)
    | Await(expr value) | Yield(starred? value) | YieldFrom(expr value)
    | JoinedStr(formatted* values) | TemplateStr(interpolated* values)
starred = expr | Starred(expr value)
name = Name(identifier id)
place = name | Attribute(expr value, identifier attr) | Subscript(expr value, index slice)
index = expr | Slice(expr? lower, expr? upper, expr? step) | Slices:Tuple(dimension+ elts)
dimension = starred | Slice
target = unstarred_target | StarredTarget:Starred(unstarred_target value)
unstarred_target = place | TupleTarget:Tuple(target* elts) | ListTarget:List(target* elts)
deleted = place | DeletedTuple:Tuple(deleted* elts) | DeletedList:List(deleted* elts)
keyword = Keyword:keyword(identifier? arg, expr value)
entry = Entry:Pair(expr first, expr second) | UnpackedEntry:Pair(expr second)
comparison = Comparison:Pair(cmpop first, expr second)
loop = Loop:comprehension(target target, expr iter, expr* ifs, is_async=0)
    | AsyncLoop:comprehension(target target, expr iter, expr* ifs, is_async=1)

real_number = Real:Constant(real value)
imaginary_number = Imaginary:Constant(imaginary value)
number = real_number | imaginary_number
quoted = Str:Constant(string value) | UStr:Constant(string value, kind='u') | Bytes:Constant(bytes value)
singleton = True:Constant(value=True) | False:Constant(value=False) | None:Constant(value=None)
formatted = Str | UStr | FormattedValue(starred value, conversion conversion, format? format_spec)
interpolated = Str | Interpolation(starred value, conversion conversion, format? format_spec)
format = JoinedStr

signature = Parameters:arguments(parameter* args, expr* defaults)
    | AllParameters:arguments(parameter* posonlyargs, parameter* args, expr* defaults, rest? vararg, named* pairs,
                              parameter? kwarg)
parameter = Parameter:arg(identifier arg, expr? annotation)
rest = Rest:arg(identifier arg, starred? annotation)
named = Named:Pair(parameter first, expr? second)
lambda_signature = LambdaParameters:arguments(bare* args, expr* defaults)
    | AllLambdaParameters:arguments(bare* posonlyargs, bare* args, expr* defaults, bare? vararg, bare_named* pairs,
                                    bare? kwarg)
bare = Bare:arg(identifier arg)
bare_named = BareNamed:Pair(bare first, expr? second)

boolop = And() | Or()
sign = Add() | Sub()
operator = sign | Mult() | MatMult() | Div() | Mod() | Pow() | LShift() | RShift() | BitOr() | BitXor() | BitAnd()
    | FloorDiv()
minus = USub()
unaryop = minus | UAdd() | Invert() | Not()
cmpop = Eq() | NotEq() | Lt() | LtE() | Gt() | GtE() | Is() | IsNot() | In() | NotIn()

case = Case:match_case(pattern pattern, expr? guard, stmt+ body)
pattern = MatchValue(literal value) | MatchTrue:MatchSingleton(value=True) | MatchFalse:MatchSingleton(value=False)
    | MatchNone:MatchSingleton(value=None) | MatchSequence(item_pattern* patterns) | MatchOr(pattern+ patterns)
    | MatchMapping(entry_pattern* pairs, capture? rest) | MatchClass(path cls, pattern* patterns, named_pattern* pairs)
    | Capture:MatchAs(capture? name) | MatchAs(pattern pattern, capture name)
item_pattern = pattern | MatchStar(capture? name)
entry_pattern = EntryPattern:Pair(key first, pattern second)
named_pattern = NamedPattern:Pair(capture first, pattern second)
key = literal | singleton
literal = signed | quoted | Path:Attribute(path value, identifier attr) | imaginary_number
    | NegativeImaginary:UnaryOp(minus op, imaginary_number operand)
    | Complex:BinOp(signed left, sign op, imaginary_number right)
signed = real_number | Negative:UnaryOp(minus op, real_number operand)
path = PathStart:Name(capture id) | Path
"""
