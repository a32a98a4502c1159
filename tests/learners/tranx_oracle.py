"""TranX's equations for one intent and one action at a time, on PyTorch's LSTMs, and a plain beam search."""

import torch

from xflax.models.tranx.grammar import Production
from xflax.models.tranx.primitives import PRIMITIVES


class Oracle:
    def __init__(self, vocabulary, weights, words):
        self.vocabulary, self.w, self.words = vocabulary, weights, words
        ids = [vocabulary.words.index(word) + 1 if word in vocabulary.words else 0 for word in words]
        parts = {}
        for side, ending in (("forward", "_l0"), ("backward", "_l0_reverse")):
            kernel, recurrent, bias = (weights[f"encoder/{side}/{name}"] for name in ("input", "recurrent", "bias"))
            named = {"weight_ih": kernel.T, "weight_hh": recurrent.T, "bias_ih": bias, "bias_hh": 0 * bias}
            parts |= {name + ending: value for name, value in named.items()}
        lstm = torch.nn.LSTM(len(kernel), len(recurrent), bidirectional=True)
        self.states, (_, cells) = torch.func.functional_call(lstm, parts, weights["encoder/words"][ids])
        hidden = torch.tanh(cells.flatten() @ weights["start"] + weights["start_bias"])
        self.zeros = torch.zeros_like(hidden)
        # The decoder's state, the last action's embedding, and the unfinished (field, production, parent's state).
        self.start = (
            (hidden, self.zeros, self.zeros),
            0 * weights["rules"][0],
            [(vocabulary.grammar.root, 0, self.zeros)],
        )

    def options(self, hypothesis):
        """Each action that the frontier takes, with its probability and the hypothesis that it leads to."""
        w, grammar, tokens = self.w, self.vocabulary.grammar, self.vocabulary.tokens
        (hidden, cell, attended), previous, ((field, rule, parent), *rest) = hypothesis
        x = [previous, w["fields"][grammar.fields.index(field)], w["parent_rules"][rule]]
        x += [w["types"][grammar.types.index(field.type)], attended, parent]
        kernel, width = torch.cat([w["decoder/input"], w["decoder/recurrent"]]).T, len(hidden)
        hidden, cell = torch.lstm_cell(
            torch.cat(x)[None], (hidden[None], cell[None]), kernel[:, :-width], kernel[:, -width:], w["decoder/bias"]
        )
        hidden, cell = hidden[0], cell[0]
        context = (self.states @ w["attention"] @ hidden).softmax(0) @ self.states
        attended = torch.tanh(torch.cat([hidden, context]) @ w["combine"])
        query, (rule_bias, token_bias) = attended @ w["query"], w["action_bias"].tensor_split([len(w["rules"])])

        if field.is_primitive:
            table, gate = w["tokens"], (attended @ w["gate"] + w["gate_bias"]).softmax(0)
            written = gate[0] * (table @ query + token_bias).softmax(0)
            copied = gate[1] * (self.states @ w["pointer"] @ attended).softmax(0)
            rows = dict.fromkeys(self.words, 1) | {token: row for row, token in enumerate(tokens, 2)}
            rows = {token: row for token, row in rows.items() if PRIMITIVES[field.type].takes(token)}
        else:
            table = w["rules"]
            written, copied = (table @ query + rule_bias).softmax(0), None
            rows = {rule: grammar.productions.index(rule) + 1 for rule in grammar.choices[field.type] if rule.node}
            rows = {rule: row for rule, row in rows.items() if rule.name != "Empty"}
        options = {}
        for action, row in (rows | ({None: 0} if field.may_close else {})).items():
            probability, stack = written[row], [(field, rule, parent)] if field.repeats and action is not None else []
            if isinstance(action, str):
                mass = copied[[word == action for word in self.words]].sum()
                probability = mass + probability * (action in tokens)
            elif isinstance(action, Production):
                stack = [(child, row, hidden) for child in action.fields] + stack
            options[action] = probability, ((hidden, cell, attended), table[row], stack + rest)
        return options

    def log_probability(self, actions):
        total, hypothesis = 0, self.start
        for action in actions:
            probability, hypothesis = self.options(hypothesis)[action]
            total = total + probability.log()
        return total

    def search(self, size, limit):
        """Finished (actions, log-probability), in no order."""
        fewest, live, finished = self.vocabulary.grammar.fewest_actions(), [(0, [], self.start)], []
        while live:
            candidates = [
                (score + float(probability.log()), [*actions, action], after)
                for score, actions, hypothesis in live
                for action, (probability, after) in self.options(hypothesis).items()
                if len(actions) + 1 + sum(fewest[field] for field, *_ in after[2]) <= limit
            ]
            kept = sorted(candidates, key=lambda candidate: -candidate[0])[: size - len(finished)]
            finished += [(actions, score) for score, actions, after in kept if not after[2]]
            live = [candidate for candidate in kept if candidate[2][2]]
        return finished
