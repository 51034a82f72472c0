import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

from latentwatch.engines.loading import load_model
from latentwatch.engines.tracing import Exchange, origin_of, signals_for, traces
from latentwatch.errors import InputError
from latentwatch.observation import Stream
from latentwatch.research.signals.attention import AttentionSpectra, load_probe, spectra
from latentwatch.research.signals.lens import load_lens
from latentwatch.research.signals.phi import Bottleneck, Gaussian, Phi, Prior, load_phi
from latentwatch.research.signals.trained import Origin
from latentwatch.research.signals.unembedding import Unembedding, load_unembedding
from latentwatch.settings import DeepSettings
from latentwatch.signals.deep import measure
from latentwatch.wire import codec
from latentwatch_kernels.attention import reference
from tests.support.deep import save_parts

EXCHANGE = Exchange(list(range(100, 120)), list(range(300, 308)))
TOKENS = torch.tensor([EXCHANGE.prompt + EXCHANGE.answer[:-1]])


@pytest.fixture(scope="module")
def parts(tiny_model, tmp_path_factory):
    return save_parts(tiny_model(), tmp_path_factory.mktemp("parts"))


@pytest.fixture(scope="module")
def model(tiny_model):
    return load_model(tiny_model())


def trace_of(model, exchange=EXCHANGE, layers=(1, 3, 4), attention=(1, 3)):
    """In a batch with a longer one."""
    return dict(traces(model, [Exchange([5] * 40, [6]), exchange], layers, attention))[1]


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2"])
def test_spectra_equal_the_dense_eigenvalues_of_the_models_own_attention(tiny_model, family):
    model = load_model(tiny_model(family))
    found = spectra(trace_of(model))
    model.network.set_attn_implementation("eager")
    matrices = model.network(TOKENS, output_attentions=True).attentions
    for layer in (1, 3):
        for ours, dense in zip(found[layer], reference.spectra_of(matrices[layer - 1][0].double()), strict=True):
            torch.testing.assert_close(ours.double(), dense, atol=1e-5, rtol=1e-5)


def test_after_a_cache_hit_the_spectra_are_of_the_attention_among_the_computed_tokens(tiny_model):
    model = load_model(tiny_model())
    trace = trace_of(model).after_cache_hit(16)
    model.network.set_attn_implementation("eager")
    among = model.network(TOKENS, output_attentions=True).attentions[2][0, :, 16:, 16:].double()
    for ours, dense in zip(spectra(trace)[3], reference.spectra_of(among / among.sum(2, keepdim=True)), strict=True):
        torch.testing.assert_close(ours.double(), dense, atol=1e-5, rtol=1e-5)
    assert all(key.startswith("attention_computed_") for key in AttentionSpectra().measure(trace))


def test_a_probe_that_saw_only_whole_requests_flags_no_cache_hit(model, parts):
    probe, hit = load_probe(parts["probe"]), trace_of(model).after_cache_hit(16)
    assert "attention_flagged" in AttentionSpectra(probe).measure(hit)
    del probe.description.settings["cache_block"]
    found = AttentionSpectra(probe).measure(hit)
    assert "attention_flagged" not in found and "attention_computed_log_det/3" in found


def test_a_cache_hits_rows_cross_the_wire_where_an_older_reader_does_not_look(model):
    hit = trace_of(model, layers=(4,)).after_cache_hit(16)
    message = codec._encode_trace(hit)
    assert not message.attention and message.without_attention == "prefix_cache"
    found = codec._decode_trace(message, (4,), 16)
    assert found.cached_tokens == 16 and (found.attention[1].keys == hit.attention[1].keys).all()


def test_the_lens_follows_its_definition(model, parts):
    (lens,) = signals_for(model, DeepSettings(lens=parts["lens"]))
    tensors, network = load_lens(parts["lens"]).tensors, model.network
    output = network(TOKENS, output_hidden_states=True)
    translated = (
        h + h @ tensors[f"{n}.weight"].T + tensors[f"{n}.bias"] for n, h in enumerate(output.hidden_states[:-1])
    )
    logits = torch.cat([*(network.lm_head(network.model.norm(h)) for h in translated), output.logits])[:, 19:]
    expected, found = torch.distributions.Categorical(logits=logits), lens.trajectory(trace_of(model, layers=range(5)))
    torch.testing.assert_close(found.entropy, expected.entropy(), atol=1e-3, rtol=0)
    torch.testing.assert_close(
        found.probability.log(), expected.log_prob(torch.tensor(EXCHANGE.answer)), atol=1e-3, rtol=0
    )
    final = torch.distributions.Categorical(logits=logits[-1])
    torch.testing.assert_close(found.divergence, torch.distributions.kl_divergence(final, expected), atol=1e-3, rtol=0)
    tops = logits.argmax(2).T.tolist()
    assert found.depth.tolist() == [min(n for n in range(5) if set(top[n:]) == {top[-1]}) for top in tops]


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2"])
def test_the_unembedding_from_a_sharded_checkpoint_gives_the_models_logits(tiny_model, family, tmp_path):
    network = load_model(tiny_model(family)).network
    network.save_pretrained(tmp_path, max_shard_size="1MB")
    output, states = network(TOKENS, output_hidden_states=True), torch.randn(3, 128)
    for found in map(load_unembedding, (tiny_model(family), str(tmp_path))):
        torch.testing.assert_close(found.logits(output.hidden_states[-1]), output.logits)
        torch.testing.assert_close(found.normed(states), Unembedding.of(network).normed(states))


def test_a_lens_in_the_librarys_format_loads_but_only_its_tensors(model, parts, tmp_path):
    config = {"base_model_name_or_path": f"org/{Path(model.name).name}", "d_model": 128, "num_hidden_layers": 4}
    (tmp_path / "config.json").write_text(json.dumps(config | {"bias": True, "lens_type": "linear_tuned_lens"}))
    torch.save(load_lens(parts["lens"]).tensors, tmp_path / "params.pt")
    ours, theirs = (signals_for(model, DeepSettings(lens=path)) for path in (parts["lens"], tmp_path))
    assert measure(trace_of(model), ours) == measure(trace_of(model), theirs)
    torch.save({"0.weight": Path("anything")}, tmp_path / "params.pt")
    with pytest.raises(InputError, match="more than tensors"):
        load_lens(tmp_path)


def test_phi_is_the_true_gaussian_kl_and_its_prior_sees_only_the_past():
    torch.manual_seed(0)
    posterior, prior = Gaussian.of(torch.randn(5, 16)), Gaussian.of(torch.randn(5, 16))
    normals = (torch.distributions.Normal(mean, (spread / 2).exp()) for mean, spread in (posterior, prior))
    torch.testing.assert_close(posterior.divergence(prior), torch.distributions.kl_divergence(*normals).mean(1))
    network, latents = Prior(8), torch.randn(1, 6, 8)
    changed = network(latents.index_fill(1, torch.tensor([3]), 9.0)).mean != network(latents).mean
    assert changed[0].any(1).tolist() == [False] * 4 + [True] * 2


def test_phi_is_repeatable_and_like_a_draw_with_the_noise_of_training(model, parts):
    trained, trace = load_phi(parts["phi"]), trace_of(model, Exchange(EXCHANGE.prompt, list(range(300, 364))))
    trained.tensors["prior.out.weight"][: model.config.hidden_size] *= 10  # so that its mean leans on the latents
    trained.tensors["encoder.weight"] *= 0.01
    bottleneck = Bottleneck(model.config.hidden_size)
    bottleneck.load_state_dict(trained.tensors)
    posterior = bottleneck.encode(torch.tensor(trace.states[None, :, 1]).expand(500, -1, -1))
    noise = torch.randn(posterior.mean.shape, generator=torch.Generator().manual_seed(1))
    noisy, clean = (bottleneck.surprise(posterior, posterior.draw(size * noise)).mean(1) for size in (1, 0))
    score = Phi(trained).measure(trace)["phi_kl"]
    assert score == Phi(trained).measure(trace)["phi_kl"]
    assert clean.max() < noisy.min() < score < noisy.max()


def test_what_cannot_be_scored_gives_its_cause(model, parts):
    signals, trace = signals_for(model, DeepSettings(**parts)), trace_of(model)

    def causes(trace, stream=None):
        return [found.unscored for found in measure(trace, signals, stream)]

    assert causes(trace, Stream(model.name)) == ["", "", ""]
    assert causes(trace, Stream("other")) == causes(trace, Stream(model.name, adapter="sql")) == ["other_model"] * 3
    assert causes(trace_of(model, Exchange([5, 6], [7]))) == ["", "too_short", "too_short"]
    assert causes(trace_of(model, layers=(2, 4), attention=(1,))) == ["", "missing_layer", "missing_layer"]
    assert causes(replace(trace, states=trace.states * float("nan"), attention=()))[:2] == ["non_finite"] * 2


def test_a_commit_outweighs_a_name():
    origin = Origin(model="org/model", revision="0123456789ab-float32", depth=2, hidden_size=4)
    assert origin.fits(Stream("alias", "0123456789ab-bfloat16")) and origin.fits(Stream("/mnt/Model", "local-float16"))
    assert not origin.fits(Stream("org/model", "ba9876543210-float32"))


@pytest.mark.parametrize("kind", ["lens", "phi", "probe"])
def test_a_part_for_other_weights_is_refused_and_one_for_another_dtype_is_not(model, parts, kind):
    other = replace(model, network=transformers.AutoModelForCausalLM.from_config(model.config))
    with pytest.raises(InputError, match="does not fit these weights"):
        signals_for(other, DeepSettings(**{kind: parts[kind]}))
    assert origin_of(load_model(model.name, "bfloat16")).weights == origin_of(model).weights


@pytest.mark.parametrize(("kind", "load"), [("lens", load_lens), ("phi", load_phi), ("probe", load_probe)])
def test_a_damaged_or_mistaken_file_is_refused(parts, kind, load, tmp_path):
    whole = parts[kind].read_bytes()
    assert parts[kind].stat().st_mode & 0o777 == 0o600
    for content, cause in (
        (whole[:-9], "is corrupt"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (whole.replace(b'"version":"1"', b'"version":"7"'), "format 7"),
        (parts["phi" if kind == "lens" else "lens"].read_bytes(), f"not a latentwatch {kind}"),
    ):
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            load(tmp_path / "file")
