"""The arithmetic that a train step needs, for model FLOPs utilisation (MFU)."""

from dataclasses import dataclass

from xflax.models.encoder import EncoderConfig
from xflax.models.seq2seq.blocks import StackConfig


@dataclass(frozen=True)
class FlopCount:
    """Matrix products of the forward and backward pass. Padding, lookups and remat count for nothing."""

    per_token: float
    per_token_pair: float
    # A decoder's, without its attention scores.
    per_target_token: float = 0

    @classmethod
    def of_encoder(cls, config: EncoderConfig) -> "FlopCount":
        weights = config.layers * config.width * (4 * config.width + 2 * config.mlp_width)
        return cls(6 * weights, 12 * config.layers * config.width)

    def with_decoder(self, decoder: StackConfig, output_weights: int) -> "FlopCount":
        """Its layers also project each source token to a key and a value."""
        per_token = self.per_token + 12 * decoder.layers * decoder.width * decoder.attention_width
        return FlopCount(per_token, self.per_token_pair, 6 * (decoder.weights_per_token + output_weights))

    def when_frozen(self, trained: float, also_frozen: float) -> "FlopCount":
        """With further weights per token. A frozen weight needs two of the three products: no gradient of its own."""
        return FlopCount(self.per_token * 2 / 3 + 4 * also_frozen + 6 * trained, self.per_token_pair)

    def total(self, tokens: float, token_pairs: float, target_tokens: float = 0) -> float:
        return self.per_token * tokens + self.per_token_pair * token_pairs + self.per_target_token * target_tokens
