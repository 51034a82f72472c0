"""Usage: PYTHONPATH=service:kernels python -m benchmarks.gpu [--dry-run]

Checks the whole tap around a small compiled decoder under CUDA-graph replay, on the last card of the machine, and says
what it costs a step. Then it checks each kernel, and times it against torch, torch.compile and the card's own limits.
`--dry-run` goes through the same code on a CPU, at small sizes; its times mean nothing.
"""

from __future__ import annotations

import argparse
import os
import sys


def main(is_dry: bool) -> None:
    os.environ["TRITON_INTERPRET"] = str(int(is_dry))  # Triton reads it as it is imported
    import torch

    from benchmarks.gpu import races, whole_tap
    from benchmarks.gpu.card import Card, NoCard

    if not (is_dry or torch.cuda.is_available()):
        sys.exit("torch finds no CUDA card; --dry-run needs none.")
    card = NoCard() if is_dry else Card()
    with torch.inference_mode():
        whole_tap.check(card)  # first, while nothing has touched card 0
        races.check_kernels(card)
        print(f"{card.name}: the checks pass.")
        whole_tap.cost(card)
        races.race_kernels(card)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dry-run", action="store_true")
    main(parser.parse_args().dry_run)
