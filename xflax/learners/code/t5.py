"""Code from a fine-tuned T5 or mT5."""

from xflax.errors import UserError
from xflax.learners.code.finetuned import Finetuned
from xflax.models.framing import Frame
from xflax.models.seq2seq.t5 import T5Checkpoint


class T5(Finetuned):
    checkpoint_class = T5Checkpoint

    def frame(self) -> int:
        tokenizer, own = self.tokenizer, Frame.of(self.tokenizer, pair=False)
        if self.experiment.generate.target_language:
            raise UserError("Generate.target_language is for mBART. T5 can be told in Generate.prompt.")
        # CodeT5 has a byte-level tokenizer, which keeps line breaks and opens a text with a token of its own.
        self.marks_lines = "\n" not in tokenizer.decode(tokenizer("a\nb", add_special_tokens=False).input_ids)
        self.source_frame = list(own.opening), list(own.closing)
        self.target_frame = list(own.opening), [tokenizer.eos_token_id]
        start = self.checkpoint.settings.get("decoder_start_token_id")
        return tokenizer.pad_token_id if start is None else start
