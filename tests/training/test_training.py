import json
import random
from itertools import islice

import numpy as np
import pytest
import torch

from latentwatch.cli import run
from latentwatch.demo.prompts import everyday_prompts
from latentwatch.engines.loading import load_model
from latentwatch.errors import InputError
from latentwatch.research.signals.phi import Gaussian
from latentwatch.research.signals.trained import load_trained
from latentwatch.research.training import loop
from latentwatch.research.training.labelled import read_answers
from latentwatch.research.training.lens import train_lens
from latentwatch.research.training.phi import scale_error, train_phi
from latentwatch.research.training.probe import cached_tokens
from latentwatch.research.training.separation import auroc, cross_validated, fit_probe
from latentwatch.research.training.text import read_text
from latentwatch.wire.recording import read_recording
from tests.support.charts import charts


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Texts, and answers of which the wrong ones repeat a word."""
    folder, rng = tmp_path_factory.mktemp("training"), random.Random(0)
    prompts = list(islice(everyday_prompts(), 200))
    (folder / "text.txt").write_text("\n".join(prompts))
    (folder / "few.txt").write_text("\n".join(prompts[:3]))
    answers = [
        {"prompt": prompt, "response": rng.choice(prompts) if n % 2 else " no" * 30, "correct": bool(n % 2)}
        for n, prompt in enumerate(prompts)
    ]
    (folder / "answers.jsonl").write_text("\n".join(map(json.dumps, answers)))
    return folder


@pytest.fixture(scope="module")
def train(tiny_model, folder):
    def command(kind, *options, out=None):
        source = ["--answers", folder / "answers.jsonl"] if kind == "probe" else ["--text", folder / "text.txt"]
        small = [] if kind == "probe" else ["--context", 33, "--steps", 30]
        arguments = ["train", kind, "--model", tiny_model(), "--out", folder / (out or kind), *source, *small, *options]
        return run(list(map(str, arguments)))

    return command


@pytest.fixture(scope="module")
def figures(train, folder):
    assert [train(kind) for kind in ("lens", "phi", "probe")] == [0, 0, 0]
    return {kind: load_trained(folder / kind, kind).description.figures for kind in ("lens", "phi", "probe")}


def test_each_part_learns_something_that_holds_on_other_text(figures):
    assert all(figures["lens"][f"kl/{layer}"] < figures["lens"][f"logit_lens_kl/{layer}"] for layer in range(4))
    assert figures["phi"]["kl"] > 0.1 and figures["phi"]["active_share"] > 0.9
    assert figures["probe"]["auroc_low"] > 0.7


def test_record_and_profile_use_the_trained_parts(figures, folder, tiny_model, capsys):
    parts = [f"--{kind}={folder / kind}" for kind in figures]
    common = ["--model", tiny_model(), "--prompts", str(folder / "few.txt"), *parts]
    assert run(["record", *common, "--out", str(folder / "seen.lwr"), "--max-new-tokens", "4", "--no-canaries"]) == 0
    for seen in read_recording(folder / "seen.lwr"):
        keys = {key for found in seen.measurements for key in found.values}
        assert seen.trace is None and keys >= {"lens_depth", "lens_entropy/2", "phi_kl", "attention_flagged"}
    capsys.readouterr()
    assert run(["profile", *common[:2], *parts, "--samples", "4", "--context", "40", "--prefixes", "2", "--json"]) == 0
    means = json.loads(capsys.readouterr().out)["deep"]["means"]
    assert means.keys() == keys | {"lens_entropy/0", "lens_probability/0", "lens_divergence/0"}
    assert means["phi_kl"]["low"] < means["phi_kl"]["value"] < means["phi_kl"]["high"]


def test_a_bottleneck_does_not_learn_the_texts_domain(figures):
    """A random model knows nothing of this text, so the next-token loss would have much to teach it."""
    assert figures["phi"]["next_token_loss"] > figures["phi"]["next_token_loss_without"] - 0.02


def test_the_scale_error_sees_what_the_kl_does_not():
    posterior, prior = (
        Gaussian(torch.full((1, 2, 4), 0.6), torch.full((1, 2, 4), 0.64).log()),
        Gaussian.of(torch.ones(8)),
    )
    larger, its_prior = (Gaussian(10 * mean, spread + np.log(100)) for mean, spread in (posterior, prior))
    torch.testing.assert_close(larger.divergence(its_prior), posterior.divergence(prior))
    assert [scale_error(posterior), scale_error(larger)] == pytest.approx([0, np.log(100) ** 2], abs=1e-4)


def test_the_probes_page_draws_every_layer_beside_entropy(train, folder):
    assert (
        train("probe", "--html", folder / "probe.html", "--cache-block", 4, "--attention-layers", 2, out="paged") == 0
    )
    page = (folder / "probe.html").read_text()
    (chart,) = charts(page)
    assert "LapEigvals at layers 2" in page and "AttnLogDet at all layers" in page
    assert {"1", "4", "LapEigvals", "AttnEigvals", "AttnLogDet", "entropy, with its 95% interval"} <= chart
    assert load_trained(folder / "paged", "probe").description.settings["cache_block"] == 4


def test_a_warm_cache_holds_the_whole_blocks_that_a_prompt_shares_with_another():
    prompts = [[1, 2, 3, 4, 5, 6], [9, 9, 9], [1, 2, 3, 4, 5, 7], [1, 2, 3, 4], [9, 9, 9]]
    assert cached_tokens(prompts, 2) == [4, 0, 4, 2, 0] and cached_tokens(prompts, None) == [0] * 5


def test_cross_validation_finds_nothing_in_noise_that_a_probe_can_learn_by_heart():
    rows, wrong = np.random.default_rng(0).normal(size=(200, 300)), np.arange(200) % 2 == 0
    assert auroc(rows @ fit_probe(rows, wrong)[0], wrong) == 1
    assert auroc(cross_validated(rows, wrong, np.arange(200) % 5), wrong) == pytest.approx(0.5, abs=0.12)


def test_a_collapsed_posterior_is_reported(train, capsys):
    assert train("phi", "--beta", 1e4, "--learning-rate", 5, "--steps", 300, "--context", 8, out="collapsed") == 0
    shown = capsys.readouterr().err
    assert "has collapsed" in shown and "Training: 150 of 300" in shown


@pytest.mark.parametrize("fit", [train_lens, lambda *arguments: train_phi(*arguments, layer=2)], ids=["lens", "phi"])
def test_an_interrupted_run_resumes_to_the_same_result_and_leaves_the_model_alone(
    tiny_model, fit, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    model, steps = load_model(tiny_model()), []
    text, before = read_text(model, everyday_prompts(), 16, 0), model.network(torch.tensor([[5, 6, 7]])).logits

    def note(step, loss):
        steps.append(step)
        if steps == [1, 2]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(model, text, loop.Schedule(4, 1, 1.0, tmp_path / "first", note))
    with pytest.raises(InputError, match="another model, text or settings"):
        fit(model, text, loop.Schedule(5, 1, 1.0, tmp_path / "first"))
    resumed = fit(model, text, loop.Schedule(4, 1, 1.0, tmp_path / "first", note))
    assert steps == [1, 2, 3, 4] and resumed.id == fit(model, text, loop.Schedule(4, 1, 1.0, tmp_path / "second")).id
    assert torch.equal(model.network(torch.tensor([[5, 6, 7]])).logits, before)


def test_the_probe_balances_its_classes_and_auroc_counts_ties_as_half():
    rng, wrong = np.random.default_rng(0), np.arange(2000) < 100
    rows = rng.normal(size=(2000, 3)) + 50 + np.outer(wrong, [2, 0, 0])
    weight, bias = fit_probe(rows, wrong)
    flagged = rows @ weight + bias > 0
    assert [flagged[wrong].mean(), flagged[~wrong].mean()] == pytest.approx([0.84, 0.16], abs=0.07)
    assert auroc(np.array([3.0, 1, 1, 0]), np.array([True, True, False, False])) == 3.5 / 4


def test_answers_from_a_spreadsheet(tmp_path):
    (tmp_path / "a.csv").write_text(
        "Question;Answer;Response;Correct\r\n1+1?;2;3;FALSE\r\n2+2?;4;4;Yes\r\n", "utf-8-sig"
    )
    assert read_answers(tmp_path / "a.csv") == [("1+1?", "3", False), ("2+2?", "4", True)]


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("lens", "One line.", "needs more text"),
        ("probe", '{"prompt": "a", "response": "b", "correct": "perhaps"}', "line 1: the field 'correct' must be"),
        ("probe", '{"prompt": "a", "correct": true}', "the model's answer must be text"),
        ("probe", '{"prompt": "a", "response": "b", "correct": true}', "needs 25 right and 25 wrong"),
    ],
)
def test_bad_input_is_named(train, tmp_path, capsys, kind, content, cause):
    (tmp_path / "input").write_text(content)
    assert train(kind, "--answers" if kind == "probe" else "--text", tmp_path / "input", out="unwritten") == 2
    assert cause in capsys.readouterr().err
