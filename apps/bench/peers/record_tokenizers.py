"""Trains small tokenizers of each kind that Weft reads, and records Hugging Face's ids for them.

tests/runtime/tokenizer_test.cpp checks Weft against the file that this writes.
"""

import argparse
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splits

DEFAULT_FILE = Path(__file__).parents[3] / "tests/runtime/tokenizers.json"
LLAMA_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXTS = [
    "",
    "The nurses didn't think it's the THIRD ward; they'LL see.",
    "Caf\u00e9 cafe\u0301 na\u00efve \u0130stanbul \u039f\u0394\u039f\u03a3 Stra\u00dfe",
    "\u4e2d\u6587ab\u3072\u3089 \ud55c\uad6d \u1112\u1161\u11ab \u0939\u093f\u0902\u0926\u0940",
    "\U0001f600 \U0001f468\u200d\U0001f469 \u2764\ufe0f!",
    "a\x00b\x1cc\x7f\u200bd\ufffde\ufeff f\u0890g\u2e43h a\u06ec\u07fd",
    "  two  spaces \t\n\n  \r\nnext\u00a0\u3000word\x85 ",
    "12345678 3.14 x\u00b2 \u0663\u0664 $5+(6)...\n\n",
    "the  <mask>  ward<end> <end>x [MASK] ward nurse nurses Nurse <r>  a",
    "a" * 30 + " " + "a" * 31,
]


def random_texts() -> list[str]:
    """Pieces of TEXTS, joined at random."""
    chance = random.Random(0)
    whole = "".join(TEXTS)
    starts = [[chance.randrange(len(whole)) for _ in range(8)] for _ in range(12)]
    return ["".join(whole[i : i + chance.randint(1, 4)] for i in own) for own in starts]


def word_piece(lowercase: bool) -> Any:
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=30))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = splits.BertPreTokenizer()
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    trainer = trainers.WordPieceTrainer(vocab_size=170, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.add_tokens([AddedToken("Nurse", single_word=True)])
    return tokenizer


def byte_pairs(pre_tokenizer: Any, ignore_merges: bool = False) -> Any:
    """The merges are learnt without splitting, so a wrong split gives other ids."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = splits.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=190, special_tokens=["<s>", "<end>"], show_progress=False
    )
    short = [text[i : i + 3] for text in TEXTS for i in range(len(text))]
    tokenizer.train_from_iterator(short, trainer)
    tokenizer.pre_tokenizer = pre_tokenizer
    return tokenizer


def by_pattern(pattern: str) -> Any:
    last = splits.ByteLevel(add_prefix_space=False, use_regex=False)
    return splits.Sequence([splits.Split(Regex(pattern), "isolated"), last])


def tokenizers() -> Iterator[tuple[str, Any]]:
    yield "bert, uncased", word_piece(True)
    cased = word_piece(False)
    cased.enable_truncation(20, direction="left")
    yield "bert, cased", cased

    plain = splits.ByteLevel(add_prefix_space=False)
    yield "gpt2", byte_pairs(plain)
    yield "smollm2", byte_pairs(splits.Sequence([splits.Digits(True), plain]))

    roberta = byte_pairs(splits.ByteLevel(add_prefix_space=True))
    roberta.post_processor = processors.RobertaProcessing(("<end>", 1), ("<s>", 0))
    roberta.add_tokens([AddedToken("<mask>", lstrip=True), AddedToken("<r>", rstrip=True)])
    yield "roberta", roberta

    llama = byte_pairs(by_pattern(LLAMA_PATTERN), ignore_merges=True)
    start = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    llama.post_processor = processors.Sequence([processors.ByteLevel(), start])
    yield "llama3", llama

    qwen = byte_pairs(by_pattern(LLAMA_PATTERN.replace("{1,3}", "")))
    qwen.normalizer = normalizers.NFC()
    yield "qwen", qwen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=DEFAULT_FILE)
    texts = TEXTS + random_texts()
    cases = {
        name: {"file": json.loads(own.to_str()), "ids": [own.encode(text).ids for text in texts]}
        for name, own in tokenizers()
    }
    record = json.dumps({"texts": texts, "tokenizers": cases}, separators=(",", ":"))
    parser.parse_args().out.write_text(record + "\n")


if __name__ == "__main__":
    main()
