"""Rebuild this folder's .npz files from persuasion.txt and GPT-2. Needs torch and transformers."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from muhlab.files import replacing

FOLDER = Path(__file__).parent
MODEL = "openai-community/gpt2"
PROMPT_LENGTH = 256
LOGIT_ROWS = 20
BEAM_WIDTH = 4
BEAM_STEPS = 8
SEARCH_STEPS = 20
SEARCH_KEPT = 4096
SCORING_BATCH = 8
MASK_ROWS = 64
MASK_WIDTH = 100_000


def paragraphs() -> list[str]:
    """The book's paragraphs, unwrapped: hard line breaks would skew the model's predictions."""
    text = (FOLDER / "persuasion.txt").read_text(encoding="utf-8")
    return [" ".join(part.split()) for part in re.split(r"\n{2,}", text.strip())]


def next_logits(model: PreTrainedModel, prompts: torch.Tensor) -> torch.Tensor:
    return model(prompts, logits_to_keep=1).logits[:, -1]


def logits(model: PreTrainedModel, book: torch.Tensor) -> dict[str, Any]:
    """Next-token logits at evenly spaced places in the book."""
    positions = np.linspace(PROMPT_LENGTH, len(book) - 1, LOGIT_ROWS).astype(np.int32)
    rows = [next_logits(model, book[None, end - PROMPT_LENGTH : end]) for end in positions]
    return {"logits": torch.cat(rows).numpy(), "positions": positions}


def beams(model: PreTrainedModel, book: torch.Tensor) -> dict[str, Any]:
    """Every candidate of the two best beams at the last step of a search from mid-book, best first."""
    middle = len(book) // 2
    prompts, totals = book[None, middle - PROMPT_LENGTH : middle], torch.zeros(1)
    for _ in range(BEAM_STEPS):
        candidates = totals[:, None] + next_logits(model, prompts).log_softmax(-1)
        totals, best = candidates.flatten().topk(BEAM_WIDTH)
        parents, tokens = torch.unravel_index(best, candidates.shape)
        prompts = torch.cat([prompts[parents], tokens[:, None]], dim=1)
    scores, tokens = candidates[:2].sort(descending=True, stable=True)
    return {"scores": scores.numpy(), "tokens": tokens.numpy().astype(np.uint16)}


def with_level_tail(log_probs: torch.Tensor) -> torch.Tensor:
    """All but a row's best tokens share what probability is left, which makes the file small."""
    ordered = log_probs.sort(descending=True).values
    level = ordered[:, SEARCH_KEPT:].exp().mean(-1, keepdim=True).log()
    return torch.where(log_probs > ordered[:, SEARCH_KEPT, None], log_probs, level)


def search(model: PreTrainedModel, book: torch.Tensor, decode: Callable[[torch.Tensor], str]) -> dict[str, Any]:
    """A whole beam search: each step's rows, rounded before use so that a replay finds the same beams."""
    start = len(book) // 3
    prompts = book[start - PROMPT_LENGTH : start].repeat(BEAM_WIDTH, 1)
    totals, rows = torch.tensor([0] + [-torch.inf] * (BEAM_WIDTH - 1)), []  # at first there is one beam
    for _ in range(SEARCH_STEPS):
        rows.append(with_level_tail(next_logits(model, prompts).log_softmax(-1)).half())
        scores, order = (totals[:, None] + rows[-1].float()).flatten().sort(descending=True, stable=True)
        parents, tokens = torch.unravel_index(order[:BEAM_WIDTH], rows[-1].shape)
        totals, prompts = scores[:BEAM_WIDTH], torch.cat([prompts[parents], tokens[:, None]], dim=1)
    found = prompts[:, PROMPT_LENGTH:]
    texts = np.array([decode(prompts[0, PROMPT_LENGTH - 12 : PROMPT_LENGTH]), *map(decode, found)])
    return {"log_probs": torch.stack(rows).numpy(), "beams": found.numpy(), "texts": texts}


def batch(model: Any, sequences: list[list[int]]) -> dict[str, Any]:
    """The packed paragraphs. Each is scored alone, after an end-of-text token, as packing isolates them."""
    lengths = [len(sequence) for sequence in sequences]
    by_length = sorted(range(len(sequences)), key=lengths.__getitem__)
    scores = {}
    for start in range(0, len(sequences), SCORING_BATCH):
        group = by_length[start : start + SCORING_BATCH]
        inputs = [torch.tensor([model.config.eos_token_id, *sequences[i][:-1]]) for i in group]
        # Padding on the right needs no mask: no token attends to a later one.
        padded = torch.nn.utils.rnn.pad_sequence(inputs, batch_first=True)
        for i, hidden in zip(group, model.transformer(padded).last_hidden_state, strict=True):
            log_probs = model.lm_head(hidden[: lengths[i]]).log_softmax(-1)
            scores[i] = log_probs[range(lengths[i]), sequences[i]].numpy()
    return {
        "sequence_ids": np.repeat(np.arange(len(sequences), dtype=np.int32), lengths),
        "tokens": np.concatenate(sequences).astype(np.uint16),
        "log_probs": np.concatenate([scores[i] for i in range(len(sequences))]),
    }


def mask(book: torch.Tensor) -> dict[str, Any]:
    """Evenly spaced rows of the causal mask over the start of the book, eight columns to a byte."""
    columns = np.arange(len(book[:MASK_WIDTH]))
    positions = np.linspace(0, columns[-1], MASK_ROWS).astype(np.int32)
    return {"bits": np.packbits(columns <= positions[:, None], axis=1), "positions": positions}


def save(name: str, arrays: dict[str, Any]) -> None:
    with replacing(FOLDER / name) as draft:
        np.savez_compressed(draft, **arrays)
    print(name, {key: array.shape for key, array in arrays.items()}, flush=True)


def main() -> None:
    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, use_cache=False).eval()
    texts = paragraphs()
    book = torch.tensor(tokenizer("\n".join(texts), verbose=False).input_ids)
    save("mask.npz", mask(book))
    save("logits.npz", logits(model, book))
    save("beams.npz", beams(model, book))
    save("search.npz", search(model, book, lambda ids: str(tokenizer.decode(ids))))
    save("batch.npz", batch(model, tokenizer(texts).input_ids))


if __name__ == "__main__":
    main()
