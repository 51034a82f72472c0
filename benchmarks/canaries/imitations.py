"""Measures one round of canaries on transformers, after each imitated fault and after things that are no fault."""

from __future__ import annotations

from typing import Any

from benchmarks.canaries import faults
from benchmarks.canaries.rounds import DATE_FORMS, date_on, judge, year_of_dates
from latentwatch.baseline.canaries import CANARY_PROMPTS, ServingPath
from latentwatch.engines.loading import load_model

SHORT = (ServingPath.LONG_CONTEXT.key,)  # what an ordinary round leaves out
CHATS = (*SHORT, ServingPath.DECODE.key, ServingPath.CACHE.key)
# Each change, the label that it should get, and the paths that its round leaves out.
CHANGES: dict[str, tuple[faults.Change, str, tuple[str, ...]]] = {
    "Slow RoPE frequencies divided by 8": (faults.slow_rope, "long context", ()),
    "The template drops system, assistant and tool text": (
        faults.dropping("system", "assistant", "tool"),
        "template",
        SHORT,
    ),
    "Decode steps read permuted value heads": (faults.PermutedInDecode, "decode", SHORT),
    "Cache hits have permuted value heads": (faults.CorruptCacheHits, "cache", SHORT),
    "Two BOS tokens": (faults.TwoBos, "template", SHORT),
    "An FP8 KV cache": (faults.Fp8Cache, "weights", ()),
    "The template drops tool text alone": (faults.dropping("tool"), "template", SHORT),
    "One word of the template": (faults.template(lambda text: text.replace("helpful", "friendly")), "template", SHORT),
    "One block of 16 cached tokens is another": (faults.StaleBlock, "cache", SHORT),
    "Weights rounded to 4 bits": (faults.altered(slice(None), faults.round_to_4_bits), "weights", ()),
    "One layer with 10% noise": (faults.altered(slice(6, 7), faults.noise(0.1)), "weights", SHORT),
    "One layer with 2% noise": (faults.altered(slice(6, 7), faults.noise(0.02)), "weights", SHORT),
}


def measure(name: str) -> dict[str, Any]:
    """Judges each against a bfloat16 round."""
    model = load_model(name, "bfloat16")
    reference = faults.Healthy(model).round()
    changes = {}
    for what, (change, label, skip) in CHANGES.items():
        if model.tokenizer.chat_template or label not in ("template", "long context"):  # GPT-2 has no RoPE either
            changes[what] = judge(reference, change(model).round(skip)) | {"right": label}
            print(what, changes[what], flush=True)
    quiet = {"float32 against bfloat16": judge(reference, faults.Healthy(load_model(name, "float32")).round())}
    if model.tokenizer.chat_template:
        dates = [date_on(97 * step, DATE_FORMS[0]) for step in range(4)]
        first, *later = (faults.dated(date)(model).round(CHATS) for date in dates)
        edited = faults.dated(dates[1], "friendly")(model).round(CHATS)
        changes["One word of a dated template, on another day"] = judge(first, edited) | {"right": "template"}
        quiet["Other dates in the template"] = judge(first, *later)
        years = [judge(*year_of_dates(model, form, first, range(366))) for form in DATE_FORMS]
        worst = max(years, key=lambda found: (len(found["labels"]), found["scores"]["model"]))
        quiet["A year of dates, in each of three forms"] = worst | {"rounds": sum(year["rounds"] for year in years)}
    tokens = {seen.canary: seen.prompt_tokens for seen in reference if seen.canary not in CANARY_PROMPTS}
    return {"changes": changes, "quiet": quiet, "long_tokens": max(tokens.values())}
