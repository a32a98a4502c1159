"""Code from a fine-tuned mBART or BART."""

import re
from collections import Counter

from xflax.errors import UserError
from xflax.languages import short_code
from xflax.learners.code.finetuned import Finetuned
from xflax.learners.code.seq2seq import Frame
from xflax.models.seq2seq.bart import BartCheckpoint

# MCoNaLa's mBART has two languages of its own.
_INTENT, _SNIPPET = "[intent]", "[snippet]"
# In the config.json of an mBART that did without those, as LoRA cannot train their embeddings.
_NO_NEW_LANGUAGES = "xflax_no_new_languages"


class Bart(Finetuned):
    checkpoint_class = BartCheckpoint

    def frame(self) -> int:
        tokenizer, adapter = self.tokenizer, self.experiment.adapter
        self.marks_lines, end = self.checkpoint.model_type == "mbart", tokenizer.eos_token_id
        self._languages: dict[str, int] = {}
        wanted = self.experiment.generate.target_language
        if not self.marks_lines:
            if wanted:
                raise UserError("Generate.target_language is for mBART, and BART has no languages.")
            self.source_frame = self.target_frame = [tokenizer.bos_token_id], [end]
            return end
        # mBART-50 names the language before the text, and the first mBART after it.
        self._names_first = tokenizer("").input_ids[0] != end
        source = target = tokenizer.src_lang
        does_without = adapter.train or adapter.task or self.checkpoint.settings.get(_NO_NEW_LANGUAGES)
        if not wanted and (_INTENT in tokenizer.get_added_vocab() or not does_without):
            tokenizer.add_tokens([_INTENT, _SNIPPET], special_tokens=True)
            # mBART-50's tokenizer cannot be loaded with a new language for the source.
            source, target = source if self._names_first else _INTENT, _SNIPPET
        else:
            self.noted[_NO_NEW_LANGUAGES] = True
        if source != _INTENT:
            named = tokenizer.get_added_vocab().items()
            self._languages = {name[:2]: number for name, number in named if re.fullmatch("[a-z]{2}_[A-Z]{2}", name)}
        if wanted:
            if short_code(wanted) not in self._languages:
                raise UserError(
                    f"Generate.target_language is {wanted!r}, but the model has {' '.join(self._languages)}."
                )
            target = tokenizer.convert_ids_to_tokens(self._languages[short_code(wanted)])
        tokenizer.src_lang, tokenizer.tgt_lang = source, target
        tokenizer.init_kwargs |= {"src_lang": source, "tgt_lang": target}
        self.source_frame, self.target_frame = map(self._naming, tokenizer.convert_tokens_to_ids([source, target]))
        return self.target_frame[1][-1]

    def source_frame_in(self, language: str, changes: Counter[str]) -> Frame:
        if (number := self._languages.get(short_code(language))) is not None:
            return self._naming(number)
        if self._languages:
            changes[f"intents in {language}, which the model has no code for, marked as {self.tokenizer.src_lang}"] += 1
        return self.source_frame

    def _naming(self, language: int) -> Frame:
        end = self.tokenizer.eos_token_id
        return ([language], [end]) if self._names_first else ([], [end, language])
