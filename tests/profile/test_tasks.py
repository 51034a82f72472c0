from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from latentwatch.engines.loading import load_model
from latentwatch.engines.tracing import Exchange, origin_of, traces
from latentwatch.research.profile import ambiguity, patterns, tasks
from latentwatch.research.profile.replies import Reply, mean_trajectories, replies
from latentwatch.research.signals.lens import Lens, Trajectory
from latentwatch.research.signals.unembedding import Unembedding


def solve(rule, shown, count):
    """From what is shown alone."""
    if rule == "mirror":
        half, _, begun = shown.partition("|")
        return half[::-1][len(begun) :][:count]
    if rule == "brackets":
        still_open = []
        for symbol in shown:
            still_open.append(symbol) if symbol in "([{<" else still_open.pop()
        return "".join(reversed(still_open)).translate(str.maketrans("([{<", ")]}>"))[:count]
    if rule == "increment":
        return "".join(str((int(shown[-1]) + (int(shown[1]) - int(shown[0])) * n) % 10) for n in range(1, count + 1))
    period = shown.index(shown[0], 1)
    return (shown[:period] * 20)[len(shown) :][:count]


@pytest.mark.parametrize("seed", range(3))
def test_each_pattern_follows_from_what_is_shown_and_is_no_demonstration(seed):
    opening, items = patterns.generate(500, seed)
    assert set(Counter(item.rule for item in items).values()) == {100}
    for item in items:
        assert solve(item.rule, item.shown, len(item.gold)) == item.gold
        assert set(item.gold) <= set(item.alphabet) and item.question not in opening


def test_ambiguity_items_are_distinct_balanced_and_right():
    opening, items = ambiguity.generate(500, seed=1)
    assert len({item.question for item in items}) == 500 and ambiguity.generate(500, 1)[1] == items
    assert set(Counter((item.status, item.choice) for item in items).values()) == {125}
    for item in items:
        fields = dict(line.split(": ") for line in item.question.splitlines()[:-1])
        assert f"Word: {item.word}\n" not in opening
        assert (fields["Text"].count(".") == 1) == (item.status == "AMBIGUOUS")
        if item.word == "bat":
            flies = any(word in fields["Hint"] for word in ("asleep", "flapped"))
            assert (fields[item.choice] == "a flying animal") == flies
    assert any(item.word == "bat" for item in items)


def test_replies_are_read_and_scored(tiny_model, monkeypatch):
    """The pattern replies are right but reversed; every first ambiguity reply is unreadable, and the second says A."""
    model, items = load_model(tiny_model()), patterns.generate(20, 0)[1]
    replies = {
        ambiguity.ANSWER_TOKENS: ["answer=<A|B>"] * 20,
        2: ["A"] * 20,
        patterns.ANSWER_TOKENS: [f" {' '.join(item.gold[::-1])}\nSequence" for item in items],
    }
    monkeypatch.setattr(
        tasks, "replies", lambda _, prompts, tokens, *__: [Reply([text], None) for text in replies[tokens]]
    )
    tasks.add_tasks(profile := SimpleNamespace(), model, 20, 0)
    found = profile.tasks
    assert [found[name].score for name in ("ambiguity_choice", "ambiguity_status", "patterns_f1")] == [0.5, 0, 1]
    assert found["patterns_exact"].score == sum(item.gold == item.gold[::-1] for item in items) / 20
    assert (found["ambiguity_choice"].low, found["ambiguity_choice"].high) == pytest.approx((0.299, 0.701), abs=1e-3)
    assert ambiguity.parse(" ambiguous_status=NOT_AMBIGUOUS; answer=b\n") == ("NOT_AMBIGUOUS", "B")


def test_batched_completion_equals_transformers_own(tiny_model):
    model = load_model(tiny_model())
    prompts = [[5, 6, 7, 8, 9], [5, 6, 7, 10], [5, 6, 11, 12, 13, 14]]
    expected = [model.network.generate(torch.tensor([p]), max_new_tokens=4, do_sample=False)[0, -4:] for p in prompts]
    assert [reply.text for reply in replies(model, prompts, 4)] == list(map(model.tokenizer.decode, expected))


def test_a_trajectory_follows_the_tokens_that_make_the_answer(tiny_model):
    model, prompts = load_model(tiny_model()), [[5, 6, 7, 8, 9], [5, 6, 7, 10]]
    lens, (_, reply) = Lens.untuned(origin_of(model), Unembedding.of(model.network)), replies(model, prompts, 4)
    ((_, whole),) = traces(model, [Exchange(prompts[1], list(reply.trace.tokens))], range(5))
    third = reply.trajectory(lens, lambda text: "A" * (text in reply.beginnings[3:]))
    torch.testing.assert_close(third.entropy, lens.trajectory(whole).entropy[:, 2:3], atol=1e-3, rtol=0)
    assert reply.trajectory(lens, lambda text: "") is None


def test_each_answer_counts_once_in_the_mean_trajectory():
    def flat(value, tokens):
        values = torch.full((2, tokens), value)
        return Trajectory(values, 2 * values, torch.ones(tokens), values)

    means = mean_trajectories([flat(1.0, 3), flat(0.0, 1), None, flat(0.25, 2)], [True, True, True, False])
    assert (means["right"].answers, means["right"].probability, means["right"].entropy) == (2, [0.5, 0.5], [1, 1])
    assert (means["wrong"].answers, means["wrong"].probability) == (1, [0.25, 0.25])
