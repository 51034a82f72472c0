"""What a monitor makes of real rounds: the labels, the references, and operators' decisions."""

import hashlib
import json
import random
from dataclasses import replace

import pytest

from benchmarks.canaries import faults
from benchmarks.canaries.rounds import DATE_FORMS, date_on, judge, year_of_dates
from latentwatch.baseline.canaries import CANARY_PROMPTS, collect, prompts
from latentwatch.baseline.canaries.states import as_reference
from latentwatch.baseline.file import parse_baseline, serialise_baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.engines.loading import load_model
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.observation import Source
from latentwatch.observation.marks import PromptMarker
from latentwatch.settings import ServerSettings
from tests.support.models import assert_matches_solo_run
from tests.support.monitors import baseline_path, started
from tests.support.synthetic import LAYOUT, STREAM, as_in_format_1, baseline, traffic

PATHS = ("weights", "template", "long_context", "decode", "cache")
SENDING = ServerSettings(canary_url=["http://vllm"], without=["attack"])


@pytest.fixture(scope="session")
def round_of(played):
    """Cuts the states down to the synthetic baseline's layout, so that the two can meet."""

    def cut(change, pod="pod-a", without=()):
        return [
            replace(seen, stream=STREAM, layout=LAYOUT, states=seen.states[:, 1::2, :96].copy(), source=Source(pod))
            for seen in played(change)
            if not any(part in seen.canary for part in without)
        ]

    return cut


def twelve(found):
    """As release 0.1.0 sent and stored them."""
    return [replace(seen, marks=(), dated=False) for seen in found if seen.canary in CANARY_PROMPTS]


def baseline_with(found):
    return parse_baseline(serialise_baseline(baseline().with_canaries(as_reference(collect(found)))), "made")


def released_baseline(found):
    return as_in_format_1(baseline_with(found))


def mixed(found, other, part):
    return [theirs if part in theirs.canary else ours for ours, theirs in zip(found, other, strict=True)]


class Watch:
    def __init__(self, monitor, now=0):
        self.monitor, self.now = monitor, now

    def play(self, *rounds, every=150):
        events = []
        for found in rounds:
            self.now += every
            events += self.monitor.observe(found, self.now)
        assert not self.monitor.read(self.now).faults
        return [(event.label, event.end_reason or event.level) for event in events]

    @property
    def open(self):
        return {one.label: one for one in self.monitor.read(self.now).incidents if one.ended is None}

    @property
    def stream(self):
        return self.monitor.read(self.now).streams[0]


@pytest.mark.parametrize(
    ("change", "label"),
    [
        ("weights", "weights"),
        ("fp8", "weights"),
        ("rope", "long context"),
        ("turns", "template"),
        ("tool", "template"),
        ("bos", "template"),
        ("space", "template"),
        ("decode", "decode"),
        ("cache", "cache"),
    ],
)
def test_one_round_names_the_path_and_the_incident_ends_with_the_fault(round_of, change, label):
    watch, healthy, broken = Watch(Monitor(SENDING)), round_of("healthy"), round_of(change)
    assert not watch.play(healthy, healthy)
    assert watch.stream.scores.keys() == {"model", *(f"model_{path}" for path in PATHS)} and not watch.stream.unwatched
    assert watch.play(broken) == [(label, "notice")]
    assert watch.stream.scores["model"] >= watch.stream.scores[f"model_{label.replace(' ', '_')}"] >= 1
    assert watch.play(broken, broken, healthy) == [(label, "alert"), (label, "recovered")]


def test_a_fault_of_long_prompts_that_shows_in_short_ones_is_still_long_context(played):
    """In float32 the tolerance is fine enough for that."""
    watch, broken = Watch(Monitor()), played("rope")
    watch.play(played("healthy"))
    assert watch.play([seen for seen in broken if "long" not in seen.canary]) == [("weights", "notice")]
    assert watch.play(broken) == [("weights", "superseded"), ("long context", "notice")]
    watch.monitor.accept(watch.open["long context"].id)
    assert not watch.play(broken)


def test_the_embedded_engine_decodes_and_caches_as_one_plain_pass_would(model, played):
    class Noting(faults.Healthy):
        def _run(self, canary):
            tokens[canary.name] = super()._run(canary)
            return tokens[canary.name]

    tokens = {}
    found = {seen.canary: seen for seen in Noting(model).round()}
    for name in ("decode_story", "cached_diary", "turns_tools"):
        prompt, answer = tokens[name][: found[name].prompt_tokens], tokens[name][found[name].prompt_tokens :]
        assert_matches_solo_run(found[name], model.network, prompt, answer, greedy=True)
    assert found["cached_diary"].cached_tokens > 256 and not found["diary"].cached_tokens
    assert 700 < found["long_1024"].prompt_tokens < 1024


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
def test_other_kinds_of_cache_agree_with_themselves(tiny_model, family):
    found = faults.Healthy(load_model(tiny_model(family))).round(context=512)
    scores = judge(found, found)["scores"]
    assert len(scores) == 1 + len(PATHS) and scores["model"] < 0.01


@pytest.mark.parametrize("form", DATE_FORMS)
def test_no_date_of_a_year_moves_a_score(model, played, form):
    like = [seen for seen in played("monday") if seen.canary.startswith("plain") or seen.canary in CANARY_PROMPTS]
    found = judge(*year_of_dates(model, form, like, range(0, 365, 100)))
    assert (found["labels"], found["scores"]["model"]) == ([], 0)
    marker = PromptMarker(model.tokenizer)
    year = [marker.wording(model.tokenizer.encode(f"Date: {date_on(day, form)}\nHello")) for day in range(365)]
    assert [len(set(hashes)) for hashes in zip(*year, strict=True)] == [365, 365, 1]


def test_a_dated_template_hides_neither_an_edit_nor_other_weights(round_of):
    watch, friday = Watch(Monitor(baselines=[baseline_with(round_of("monday"))])), round_of("friday")
    assert not watch.play(friday)
    assert watch.play(round_of("friday, edited"), friday) == [("template", "notice"), ("template", "recovered")]
    assert watch.play(mixed(friday, round_of("weights"), "plain")) == [("weights", "notice")]


def test_a_date_never_pages_against_a_released_baseline_either(round_of):
    far = [replace(seen, states=-seen.states) for seen in round_of("monday")]
    watch = Watch(Monitor(baselines=[released_baseline(far)]))
    assert watch.play(*[round_of("friday")] * 6) == [("unknown", "notice")]


def test_one_broken_path_hides_no_other_and_accepting_it_accepts_no_other(round_of, tmp_path):
    healthy = round_of("healthy")
    broken = mixed(mixed(round_of("turns"), round_of("cache"), "cached_diary"), round_of("rope"), "long")
    path = baseline_path(tmp_path, STREAM)
    path.parent.mkdir()
    path.write_bytes(serialise_baseline(baseline_with(healthy)))
    with started(tmp_path) as monitor:
        watch = Watch(monitor)
        watch.play(broken, broken, broken)
        ids = {label: one.id for label, one in watch.open.items() if one.level == "alert"}
        assert ids.keys() == {"template", "long context", "cache"}
    for accepted in list(ids):
        with started(tmp_path) as monitor:
            watch = Watch(monitor, watch.now)
            monitor.accept(last := ids.pop(accepted))
            watch.play(broken, broken)
            assert {label: one.id for label, one in watch.open.items()} == ids
    follower = Watch(Monitor(baselines=[parse_baseline(path.read_bytes(), "shared")], follower=True))
    assert not follower.play(broken, broken)
    with started(tmp_path) as monitor:
        monitor.undo(last)
        assert Watch(monitor, watch.now).play(broken) == [(accepted, "notice")]


def test_new_weights_and_a_new_template_are_one_incident(round_of):
    watch = Watch(Monitor(baselines=[baseline_with(round_of("healthy"))]))
    other = mixed(round_of("weights"), round_of("turns"), "turns")
    assert watch.play(other) == [("weights", "notice")]
    moved = {one.signal for one in watch.open["weights"].explanation.moved}
    assert moved == {"canary_weights", "canary_template", "canary_long_context"}


def test_weights_that_were_accepted_without_the_long_canary_get_a_new_one(round_of):
    watch = Watch(Monitor(baselines=[baseline_with(round_of("healthy"))]))
    watch.play(round_of("healthy"), round_of("weights", without=["long"]))
    watch.monitor.accept(watch.open["weights"].id)
    assert not watch.play(round_of("weights"), round_of("weights"))
    assert watch.play(mixed(round_of("weights"), round_of("healthy"), "long")) == [("long context", "notice")]


def test_a_gap_is_found_without_a_reference_and_its_acceptance_outlives_a_relearn(round_of, tmp_path):
    broken = round_of("decode")
    with started(tmp_path) as monitor:
        watch = Watch(monitor)
        assert watch.play(broken) == [("decode", "notice")]
        monitor.relearn()
        assert watch.play(broken)[-1] == ("decode", "notice"), "a relearn does not make it normal"
        monitor.accept(watch.open["decode"].id)
        monitor.relearn()
    with started(tmp_path) as monitor:
        watch = Watch(monitor, watch.now)
        assert not watch.play(broken, broken)
        monitor.observe(traffic(320), watch.now)
        assert "decode_story" in monitor.baselines()[0].canary_reference()
        assert watch.play(mixed(broken, round_of("cache"), "cached")) == [("cache", "notice")]


def test_a_released_baseline_takes_the_rest_from_the_first_round_that_agrees_with_it(round_of, tmp_path):
    healthy, path = round_of("healthy"), baseline_path(tmp_path, STREAM)
    path.parent.mkdir()
    path.write_bytes(serialise_baseline(released_baseline(healthy)))
    with started(tmp_path) as monitor:
        watch = Watch(monitor)
        assert watch.play(round_of("weights"), healthy, healthy) == [("unknown", "notice"), ("unknown", "recovered")]
    with started(tmp_path) as monitor:
        watch = Watch(monitor, watch.now)
        assert watch.play(round_of("rope")) == [("long context", "notice")]
        assert "against this monitor's first round" in watch.open["long context"].explanation.moved[0].detail
        assert watch.play(round_of("bos"))[0] == ("template", "notice")
        assert "against the baseline" in watch.open["template"].explanation.moved[0].detail


def test_a_first_round_of_the_twelve_is_completed_and_never_by_a_changed_engine(round_of):
    watch, healthy = Watch(Monitor()), round_of("healthy")
    assert watch.play(twelve(healthy), round_of("weights")) == [("unknown", "notice")]
    assert watch.play(healthy, round_of("weights")) == [("unknown", "recovered"), ("weights", "notice")]


def test_a_baseline_built_from_a_recording_has_every_reference_and_no_pair(round_of):
    built = build_baseline(lambda: round_of("healthy") + traffic(200))
    assert {name.partition("_")[0] for name in built.canaries.keys() - CANARY_PROMPTS.keys()} == {
        "plain",
        "turns",
        "long",
    }
    misshapen = built.canaries | {"plain_sum": replace(built.canaries["sum"], states=built.canaries["sum"].states[:1])}
    with pytest.raises(InputError, match="corrupt"):
        parse_baseline(serialise_baseline(replace(built, canaries=misshapen)), "made")


def test_the_long_canarys_score_stands_between_its_turns_and_then_goes(round_of):
    watch, short = Watch(Monitor(SENDING)), round_of("healthy", without=["long"])
    watch.play(round_of("healthy"), *[short] * 15, every=120)
    assert "model_long_context" in watch.stream.scores and not watch.stream.unwatched
    watch.play(*[short] * 9, every=120)
    assert "model_long_context" not in watch.stream.scores and list(watch.stream.unwatched) == ["canaries_long_context"]


def test_a_path_that_cannot_be_probed_is_unwatched_and_its_incident_ends(round_of):
    watch = Watch(Monitor(SENDING))
    watch.play(round_of("healthy"), round_of("cache"))
    uncached = [replace(seen, cached_tokens=0) for seen in round_of("healthy", without=["prefill", "tools"])]
    assert watch.play(*[uncached] * 20) == [("cache", "not_watched")]
    assert watch.stream.unwatched.keys() == {"canaries_decode", "canaries_template"}
    assert ["prefix cache" in one.detail for one in watch.stream.covers if one.cause == "canaries_cache"] == [True]
    skipping = Watch(Monitor(SENDING.model_copy(update={"canary_skip": ["cache", "decode"]})))
    assert not skipping.play(uncached) and not skipping.stream.unwatched


def test_one_pod_of_several_is_named(round_of):
    watch = Watch(Monitor())
    rounds = round_of("healthy") + round_of("cache", "pod-b") + round_of("healthy", "pod-c")
    assert watch.play(rounds, rounds, rounds) == [("cache", "notice"), ("cache", "alert")]
    assert (watch.open["cache"].explanation.pods, watch.open["cache"].explanation.share) == ({"pod-b": 1.0}, 1 / 3)


def test_the_texts_never_change():
    texts = [
        CANARY_PROMPTS,
        prompts.PLAIN_PROMPTS,
        {name: (found.prompt, found.tools) for name, found in prompts.TURN_PROMPTS.items()},
        *map(prompts.village_diary, prompts.LONG_CONTEXTS),
    ]
    assert hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:16] == "d50b8221d02baca9"


def turned(seen):
    return replace(seen, states=-seen.states)


def with_extra(found, name, like="diary", change=lambda seen: seen):
    return [change(replace(next(seen for seen in found if seen.canary == like), canary=name)), *found]


@pytest.mark.parametrize(("share", "seed"), [(0.2, 0), (0.2, 1), (0.4, 2)])
def test_a_fault_in_some_requests_is_one_incident_that_lasts_and_blames_no_path(round_of, share, seed):
    watch, healthy, chance = Watch(Monitor()), round_of("healthy"), random.Random(seed)
    rounds = ([turned(seen) if chance.random() < share else seen for seen in healthy] for _ in range(25))
    assert watch.play(healthy, *rounds) == [("intermittent", "notice"), ("intermittent", "alert")]
    with pytest.raises(InputError, match="only some requests"):
        watch.monitor.accept(watch.open["intermittent"].id)
    assert watch.play(*[healthy] * 16) == [("intermittent", "recovered")]


def test_one_glitch_does_not_page_and_one_bad_reference_is_no_incident(round_of):
    watch, healthy = Watch(Monitor()), round_of("healthy")
    glitch = [turned(seen) if seen.canary == "poem" else seen for seen in healthy]
    assert watch.play(healthy, glitch, *[healthy] * 16) == [("intermittent", "notice"), ("intermittent", "recovered")]
    assert not Watch(Monitor(baselines=[baseline_with(glitch)])).play(*[healthy] * 4)


def test_a_fault_in_some_requests_outlasts_a_restart_and_a_few_clean_rounds(round_of, tmp_path):
    healthy = round_of("healthy")
    glitch = [turned(seen) if seen.canary == "poem" else seen for seen in healthy]
    with started(tmp_path) as monitor:
        assert Watch(monitor).play(healthy, *[glitch] * 3)[-1] == ("intermittent", "alert")
    with started(tmp_path) as monitor:
        watch = Watch(monitor, 600)
        assert not watch.play(*[healthy] * 5, glitch) and watch.open["intermittent"].level == "alert"


def test_a_fault_in_some_requests_hides_neither_a_broken_cache_nor_other_weights(round_of):
    def struck(change):
        return [turned(seen) if chance.random() < 0.1 else seen for seen in round_of(change)]

    watch, chance = Watch(Monitor()), random.Random(0)
    watch.play(round_of("healthy"), *(struck("cache") for _ in range(25)))
    assert watch.open.keys() == {"intermittent", "cache"}
    assert ("weights", "notice") in watch.play(struck("weights"))


@pytest.mark.parametrize(
    ("name", "like", "label"), [("full_32768", "diary", "full context"), ("aged_diary", "cached_diary", "cache")]
)
def test_the_longest_and_the_aged_canary_are_judged_and_can_be_accepted(round_of, name, like, label):
    watch = Watch(Monitor())
    good, bad = (with_extra(round_of("healthy"), name, like, change) for change in (lambda seen: seen, turned))
    assert watch.play(good, good, bad, bad, bad) == [(label, "notice"), (label, "alert")]
    if label == "full context":
        assert not watch.play(*[round_of("healthy")] * 8), "while it waits for its next turn"
    watch.monitor.accept(watch.open[label].id)
    assert not watch.play(bad, bad) and not watch.open


def test_a_lost_tool_call_is_an_incident_and_an_unparsed_one_only_after_a_parsed_one(round_of):
    called, unparsed, lost = (with_extra(round_of("healthy"), f"reply_{one}") for one in ("called", "unparsed", "lost"))
    assert Watch(Monitor()).play(lost, lost, lost, called) == [
        ("reply", one) for one in ("notice", "alert", "recovered")
    ]
    watch = Watch(Monitor())
    assert not watch.play(unparsed, unparsed, called) and watch.play(unparsed) == [("reply", "notice")]
    watch.monitor.accept(watch.open["reply"].id)
    assert not watch.play(unparsed) and watch.play(lost) == [("reply", "notice")]


def test_an_adapter_that_gives_the_base_models_states_is_reported(round_of):
    def adapter(name, change):
        found = round_of(change, without=("long", "diary", "decode", "prefill"))
        return [replace(seen, stream=replace(STREAM, adapter=name)) for seen in found]

    watch = Watch(Monitor(SENDING))
    assert not watch.play(round_of("healthy") + adapter("works", "weights") + adapter("ignored", "healthy"))
    found = {one.stream.adapter: list(one.unwatched) for one in watch.monitor.read(watch.now).streams}
    assert found == {"": [], "works": [], "ignored": ["adapter_ignored"]}
