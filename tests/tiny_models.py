"""Tiny random checkpoints of each architecture, written by PyTorch Transformers."""

import json
import string

import tokenizers
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

ARCHITECTURES = ("bert", "distilbert", "roberta", "xlm-roberta", "xlm")
_DEBERTA = {"model_type": "deberta-v2", "relative_attention": True, "max_relative_positions": 20}
_T5 = {"d_model": 32, "d_kv": 6, "num_heads": 4, "d_ff": 48, "num_layers": 3, "num_decoder_layers": 2}
_T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 14, "decoder_start_token_id": 0}
# Windows and buckets are small, so that a short text reaches past them.
NEWER = {
    "camembert": {"type_vocab_size": 1},
    "electra": {"embedding_size": 16},
    "modernbert": {"num_hidden_layers": 5, "global_attn_every_n_layers": 2, "local_attention": 8}
    | {"classifier_pooling": "mean", "local_rope_theta": 30.0, "max_position_embeddings": 8192}
    | dict.fromkeys(f"{kind}_token_id" for kind in ("pad", "bos", "eos", "cls", "sep")),
    "deberta-v3": _DEBERTA
    | {"position_buckets": 8, "pos_att_type": "p2c|c2p", "share_att_key": True, "norm_rel_ebd": "layer_norm"}
    | {"position_biased_input": False, "type_vocab_size": 0},
    "deberta-v2": _DEBERTA
    | {"pos_att_type": ["c2p", "p2c"], "conv_kernel_size": 3, "conv_act": "gelu", "type_vocab_size": 2}
    | {"num_hidden_layers": 3, "legacy": False},
    "t5": _T5,
    "mt5": _T5,
}
AUTO_CLASSES = {
    None: transformers.AutoModelForMaskedLM,
    "sequence": transformers.AutoModelForSequenceClassification,
    "token": transformers.AutoModelForTokenClassification,
    "span": transformers.AutoModelForQuestionAnswering,
    "choice": transformers.AutoModelForMultipleChoice,
}
_CHARACTERS = list(string.ascii_letters + string.digits + ".,?!'\"-:" + "北京是中国的首都。แมวกินปลา")
_CHARACTERS = list(dict.fromkeys(_CHARACTERS))
# Whole words in every vocabulary but RoBERTa's; any other word falls into single characters.
WORDS = ("the", "cat", "dog", "sees", "eats", "fish", "red", "big", "yes", "no", "maybe", "Anna", "Paris", "in", "who")
CODE_WORDS = ("append", "sort", "sorted", "split", "print", "key", "with", "for", "in", "var", "str")


def save_tiny_model(folder, architecture, head=None, labels=()):
    tokenizer = _tokenizer(folder, architecture)
    tokenizer.save_pretrained(folder)
    options = {"vocab_size": len(tokenizer), "max_position_embeddings": 160}
    if labels:
        options["id2label"] = dict(enumerate(labels))
    if architecture == "xlm":
        options |= {"emb_dim": 32, "n_layers": 2, "n_heads": 4, "n_langs": 3, "lang2id": {"de": 0, "en": 1, "zh": 2}}
    elif architecture == "distilbert":
        options |= {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 64}
    elif architecture not in ("t5", "mt5"):
        options |= {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
        options |= {"type_vocab_size": 2 if architecture in ("bert", "electra") else 1}
    options = {"model_type": architecture, **options, **NEWER.get(architecture, {})}
    kind = transformers.AutoModelForSeq2SeqLM if architecture in ("t5", "mt5") and not head else AUTO_CLASSES[head]
    torch.manual_seed(0)
    model = kind.from_config(transformers.AutoConfig.for_model(**options))
    if architecture == "mt5" and not head:  # As published, with an output matrix of its own.
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.shared.weight))
    with torch.no_grad():
        # Zero biases and unit scales would hide tensors that were swapped.
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return folder


def save_tiny_code_model(folder, architecture):
    """A bart, an mbart, or a bert that lower-cases, with every character of Python in its vocabulary."""
    special, characters = ["<s>", "<pad>", "</s>", "<unk>"], list(string.printable.strip())
    options = {"max_position_embeddings": 260}
    if architecture == "bert":
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *CODE_WORDS, *characters]
        tokenizer = transformers.BertTokenizer(vocab=_numbered([*pieces, *(f"##{c}" for c in characters)]))
        options |= {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 64}
    else:
        pieces = [*special, "▁", *CODE_WORDS, *characters, "en_XX", "<mask>"]
        is_mbart = architecture == "mbart"
        tokenizer = (
            transformers.MBartTokenizer(vocab=[(piece, -1.0) for piece in pieces])
            if is_mbart
            else _tokenizer(folder, "roberta")
        )
        options |= {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "scale_embedding": is_mbart}
        options |= {f"{side}_attention_heads": 4 for side in ("encoder", "decoder")}
        options |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 64}
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    kind = transformers.AutoModelForMaskedLM if architecture == "bert" else transformers.AutoModelForSeq2SeqLM
    model = kind.from_config(transformers.AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **options))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    return folder


def _numbered(pieces):
    return {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}


def _tokenizer(folder, architecture):
    if architecture in ("t5", "mt5"):
        pieces = ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in WORDS), *_CHARACTERS, *string.punctuation]
        return transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in dict.fromkeys(pieces)], extra_ids=0)
    if architecture.startswith("deberta"):
        pieces = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "▁", *(f"▁{word}" for word in WORDS), *_CHARACTERS, "[MASK]"]
        return transformers.DebertaV2Tokenizer(vocab=[(piece, 0.0 if "[" in piece else -1.0) for piece in pieces])
    if architecture == "modernbert":
        special = dict(
            zip(("cls", "sep", "pad", "mask", "unk"), ("[CLS]", "[SEP]", "[PAD]", "[MASK]", "[UNK]"), strict=True)
        )
        fast = tokenizers.Tokenizer(
            tokenizers.models.BPE(_numbered([*sorted(ByteLevel.alphabet()), *special.values()]), [])
        )
        fast.pre_tokenizer, fast.decoder = ByteLevel(add_prefix_space=False), tokenizers.decoders.ByteLevel()
        fast.post_processor = tokenizers.processors.TemplateProcessing(
            "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [(name, fast.token_to_id(name)) for name in ("[CLS]", "[SEP]")]
        )
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=fast, **{f"{k}_token": v for k, v in special.items()}
        )
    if architecture in ("bert", "distilbert", "electra"):
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        vocab = _numbered([*special, *WORDS, *_CHARACTERS, *(f"##{c}" for c in _CHARACTERS)])
        kind = transformers.DistilBertTokenizer if architecture == "distilbert" else transformers.BertTokenizer
        return kind(vocab=vocab, do_lower_case=False)
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    if architecture == "roberta":
        return transformers.RobertaTokenizer(
            vocab=_numbered([*special, *sorted(ByteLevel.alphabet()), "<mask>"]), merges=[]
        )
    if architecture in ("xlm-roberta", "camembert"):
        pieces = [*special, "▁", *(f"▁{word}" for word in WORDS), *_CHARACTERS, "<mask>"]
        kind = transformers.CamembertTokenizer if architecture == "camembert" else transformers.XLMRobertaTokenizer
        return kind(vocab=[(piece, -1.0) for piece in pieces])
    special = ["<s>", "</s>", "<pad>", "<unk>", *(f"<special{number}>" for number in range(10))]
    vocab = _numbered([*special, *_CHARACTERS, *(f"{c}</w>" for c in _CHARACTERS), "北京</w>"])
    (folder / "vocab.json").write_text(json.dumps(vocab))
    (folder / "merges.txt").write_text("北 京</w>\n", encoding="utf-8")
    return transformers.XLMTokenizer(
        str(folder / "vocab.json"), str(folder / "merges.txt"), do_lowercase_and_remove_accent=False
    )
