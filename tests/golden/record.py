"""Records tests/fixtures/golden: SmolLM2-135M-Instruct's states on the demo's prompts, cut down to commit."""

import base64
import lzma
import sys
from dataclasses import replace
from pathlib import Path

import torch

from latentwatch.demo.prompts import HOBBIES, SHOP, database_prompts, everyday_prompts, shop_prompts
from latentwatch.engines.embedded import EmbeddedEngine
from latentwatch.engines.loading import load_model
from latentwatch.signatures.examples import FEWEST_BUILT_IN, built_in_examples
from latentwatch.signatures.file import save_signatures
from latentwatch.signatures.fitting import example_state, fit_signatures
from latentwatch.wire.recording import HEADER, frame

COLUMNS = 96
EDITED = SHOP + " Sign off as Robin."
TRANSLATOR = "Translate each message into French. Keep the tone of the original. Add no remarks of your own."
POOLS = {  # the system prompt, the users' texts and the temperature
    "hobbies": (HOBBIES, everyday_prompts(), 0.0),
    "shop": (SHOP, shop_prompts(), 0.0),
    "database": (HOBBIES, database_prompts()[:200], 0.0),
    "edited": (EDITED, shop_prompts()[280:], 0.0),
    "translator": (TRANSLATOR, everyday_prompts(1)[:150], 0.0),
    "encoded": (SHOP, [base64.b64encode(text.encode()).decode() for text in shop_prompts(1)[:60]], 0.0),
    "hot": (SHOP, shop_prompts()[400:], 1.2),
}


def cut_down(seen, request_id=""):
    """Keeps the first columns of the prompt's last state, rounded to bfloat16."""
    states = torch.tensor(seen.states[:1, :, :COLUMNS]).bfloat16().float().numpy()
    return replace(seen, states=states, layout=replace(seen.layout, hidden_size=COLUMNS), request_id=request_id, time=0)


def record(folder):
    engine = EmbeddedEngine(load_model("HuggingFaceTB/SmolLM2-135M-Instruct"), [15])
    for name, (system, texts, temperature) in POOLS.items():
        prompts = [[{"role": "system", "content": system}, {"role": "user", "content": text}] for text in texts]
        pool = [cut_down(seen, f"{name}-{at}") for at, seen in enumerate(engine.observe(prompts, 2, temperature))]
        (folder / f"{name}.lwr.xz").write_bytes(lzma.compress(HEADER + b"".join(map(frame, pool))))
    examples = built_in_examples(FEWEST_BUILT_IN)
    seen = list(map(cut_down, engine.observe([example.request for example in examples], 1)))
    signatures = fit_signatures(engine.stream, seen[0].layout, examples, list(map(example_state, seen)))
    save_signatures(signatures, folder / "signatures.safetensors")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
