"""Divides requests into groups that each have fixed text of their own.

A text is a set of phrases that the same requests hold. A group is divided by its texts, again and again, except by
those that are values of a variable: retrieved passages, users' names, common sayings.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.apps.app import Prompted
from latentwatch.apps.fillings import NOTHING, Fillings
from latentwatch.apps.runs import (
    END,
    Run,
    Runs,
    common_runs,
    ends_in_system_turn,
    first_sentence,
    framed,
    header,
    is_phrase,
    is_special,
    marks_of,
    nth_turn,
    opening_turn,
    pack,
    phrases,
    settled,
)
from latentwatch.observation.marks import OPENS, SLIGHT

Rows = NDArray[np.intp]

MIN_REQUESTS = 20  # in an app; fewer say too little about what is fixed
MIN_CONVERSATIONS = 8  # so that one long conversation is no app, and no stored mark is one user's
RECURRING = 2  # conversations that make a text one of a variable's values
OWN_PHRASES = 3  # that make a text an app's wherever it stands; common sayings are shorter
FEW_VARIANTS = 4  # of one sentence or name are apps, and more are users
MANY_TEXTS = 8  # of a like length in one group are values, such as passages
PEER_RATIO = 16  # a text that is so many times rarer than another is not counted among its like
INSTRUCTION_SHARE = 0.1  # of a group that makes one phrase an instruction; two phrases need half of it
NEARLY_ALL = 0.95
USUAL = 0.8  # share of a text's holders from which the others are taken for strays
SAMPLE = 32  # requests from which that is judged
MAX_TEXTS = 400  # looked at in one group, the commonest first
MAX_DEPTH = 12  # of groups within groups


class Text(NamedTuple):
    rows: Rows  # the requests that hold it
    length: int  # in phrases
    within: int  # the place of the commoner text that it only comes with, or -1


class Grouping:
    def __init__(self, prompts: Sequence[Prompted]) -> None:
        self._requests = requests = [framed(prompt.marks) for prompt in prompts]
        self._header = set().union(*{header(prompt.marks) for prompt in prompts})
        self.template = self._header.union(*{prompt.template for prompt in prompts})
        self._is_template_known = any(prompt.template for prompt in prompts)
        conversations = [prompt.conversation for prompt in prompts]  # 0 is unknown
        self._packed = [pack(request) for request in requests]
        ids: dict[int, int] = {}
        self._conversations = np.array([ids.setdefault(one or -row - 1, row) for row, one in enumerate(conversations)])
        marks = np.fromiter(chain.from_iterable(requests), np.int64)
        rows = np.repeat(np.arange(len(requests)), [len(request) for request in requests])
        entries = np.sort((marks << 31 | rows)[marks & SLIGHT == 0])
        entries = entries[np.diff(entries, prepend=-1) != 0]
        self._marks, self._rows = entries >> 31, entries & (2**31 - 1)
        self._salts = np.random.default_rng(0).integers(2**40, size=len(requests))

    def groups(self) -> list[Rows]:
        """Divides the requests into groups. Every request is in one group, which may be too small for an app."""
        return list(self._divide(np.arange(len(self._requests)), np.arange(len(self._rows)), MAX_DEPTH))

    def is_enough(self, rows: Rows) -> bool:
        return len(rows) >= MIN_REQUESTS and self._count(rows) >= MIN_CONVERSATIONS

    def runs(self, rows: Rows) -> Runs:
        return settled(common_runs([self._requests[row] for row in rows.tolist()]))

    def ends_in_system_turn(self, rows: Rows, runs: Runs) -> bool:
        found = sum(ends_in_system_turn(runs[0], self._requests[row]) for row in rows.tolist())
        return 2 * found > len(rows)

    def _count(self, rows: Rows) -> int:
        return len(set(self._conversations[rows].tolist()))

    def _divide(self, rows: Rows, entries: Rows, depth: int) -> Iterator[Rows]:
        parts = []
        if depth and self.is_enough(rows):
            requests = {row: self._requests[row] for row in rows.tolist()}
            runs = common_runs(list(requests.values()))
            fillings = Fillings(requests, runs)
            parts = (
                self._by_text(rows, entries, fillings)
                or self._by_variant(rows, fillings)
                or self._by_opening(rows, runs)
            )
        if not parts:
            yield rows
            return
        labels = np.full(len(self._requests), len(parts))
        for label, part in enumerate(parts):
            labels[part] = label
        entry_labels = labels[self._rows[entries]]
        for label in np.unique(labels[rows]):
            yield from self._divide(rows[labels[rows] == label], entries[entry_labels == label], depth - 1)

    def _texts(self, rows: Rows, entries: Rows) -> list[Text]:
        """Returns the texts that recur in this group without being in all of it, the commonest first."""
        holders = self._rows[entries]
        starts = np.flatnonzero(np.diff(self._marks[entries], prepend=-1))
        if not starts.size:
            return []
        counts = np.diff(starts, append=len(entries))
        wanted = (counts >= RECURRING) & (counts < len(rows))
        signatures = np.add.reduceat(self._salts[holders], starts)[wanted]
        _, firsts, lengths = np.unique(signatures, return_index=True, return_counts=True)
        starts, counts = starts[wanted][firsts], counts[wanted][firsts]
        order = np.lexsort((-lengths, -counts))
        texts: list[Text] = []
        owners = np.full(len(self._requests), -1)
        for one in order[(lengths[order] > 1) | (counts[order] >= MIN_REQUESTS)][:MAX_TEXTS]:
            held = holders[starts[one] : starts[one] + counts[one]]
            if self._count(held) >= RECURRING:
                claims = np.bincount(owners[held] + 1)
                within = int(claims.argmax()) - 1 if claims.max() >= NEARLY_ALL * len(held) else -1
                owners[held[owners[held] < 0]] = len(texts)
                texts.append(Text(held, int(lengths[one]), within))
        return texts

    def _by_text(self, rows: Rows, entries: Rows, fillings: Fillings) -> list[Rows]:
        """Divides off the requests that hold a text which is an app's, and no variable's value."""
        texts, common = self._texts(rows, entries), fillings.common
        taken = np.zeros(len(self._requests), bool)
        parts = []
        for text in texts:
            if taken[text.rows].mean() > 1 - NEARLY_ALL or not self.is_enough(text.rows):
                continue
            part = self._without_strays(text.rows[~taken[text.rows]], common)
            if not self.is_enough(part):
                continue
            own_runs = self.runs(part)
            if self._is_a_users_own(rows, part, own_runs, fillings):
                continue
            own = phrases(marks_of(own_runs)) - common
            peers = [
                other
                for other in texts
                if other.within in (text.within, -1) and PEER_RATIO * len(other.rows) >= len(part)
            ]
            is_system_prompt = _is_system_prompt(own_runs, own, common - self.template, self._header)
            if (is_system_prompt and self._opens_no_others(rows, part, own_runs)) or (
                (_stands_out(len(own), peers) or _is_short_instruction(own_runs, own, len(part), len(rows), peers))
                and not self._comes_and_goes(rows, part, own_runs, own, common)
                and not self._fills_variable(rows, self._label(rows, own_runs, own))
            ):
                taken[part] = True
                parts.append(part)
        return parts

    def _is_a_users_own(self, rows: Rows, part: Rows, runs: Runs, fillings: Fillings) -> bool:
        """Tells whether a text is one of many that fill a place in the group's fixed text, as a memory does."""
        if not (own := phrases(marks_of(runs)) - fillings.common):
            return False
        request, fixed = self._requests[part[0]], fillings.common - self.template
        place = next(place for place, mark in enumerate(request) if mark in own)
        turn = sum(map(is_special, request[:place]))
        # A little text after it may be a house style's, and any may be the template's, unless the tap has told.
        counts_later = self._is_template_known and len(own) <= 3 * len(fixed)
        passages = [request[:place], *(fillings.runs if counts_later else ())]
        if all(len(fixed.intersection(passage)) < OWN_PHRASES for passage in passages):
            return False
        label = self._label(rows, runs, own)
        if not label and fixed.isdisjoint(nth_turn(request, turn)):
            return False
        kinds = fillings.kinds(turn)
        inside = {kinds[row] for row in part.tolist()}
        if len(inside) > FEW_VARIANTS and len(own) >= 2 * OWN_PHRASES and set(kinds.values()) - inside - {NOTHING}:
            return False  # it is an app's, which has many users itself
        sizes = Counter(kind for kind, _ in {(kind, self._conversations[row]) for row, kind in kinds.items()}).values()
        # Apps under one preamble follow it without a heading, outweigh it, and have no tail of rare visitors.
        follows = fixed <= set(request[:place]) and len(own) > len(fixed) and (not label or is_phrase(label[-1]))
        has_visitors = sum(size < MIN_CONVERSATIONS for size in sizes) > (1 - USUAL) * len(sizes)
        is_preamble = follows and not has_visitors and NOTHING not in kinds.values()
        return len(sizes) > FEW_VARIANTS and not is_preamble

    def _opens_no_others(self, rows: Rows, part: Rows, runs: Runs) -> bool:
        """Tells whether the part has about all of the group's requests with its opening turn, and not just some."""
        opening = pack(opening_turn(runs[0], self._header))
        return len(part) >= USUAL * sum(self._packed[row].startswith(opening) for row in rows.tolist())

    def _comes_and_goes(self, rows: Rows, part: Rows, runs: Runs, own: set[int], common: set[int]) -> bool:
        """Tells whether a text is said in the course of conversations, such as a tool's call or result."""
        if self._share_conversations(part, np.setdiff1d(rows, part, assume_unique=True)):
            return True
        if not common or not own.isdisjoint(runs[0]) or (runs[-1][-1] == END and not own.isdisjoint(runs[-1])):
            return False
        mark, before, after = min(own), set(), set()
        for request in (self._requests[row] for row in _sample(part)):
            place = request.index(mark)
            before.add(sum(map(is_special, request[1:place])))
            after.add(sum(map(is_special, request[place:-1])))
        return before == after == {0} or min(len(before), len(after)) > 1

    def _label(self, rows: Rows, runs: Runs, own: set[int]) -> Run:
        """Returns the heading or sentence of the group's own that a text follows within its turn, if any."""
        run = next((run for run in runs if not own.isdisjoint(run)), ())
        lead = run[: next((place for place, mark in enumerate(run) if mark in own), 0)]
        while lead and not all(pack(lead) in self._packed[row] for row in _sample(rows)):
            lead = lead[:-1]
        starts_turn = len(lead) > 1 and all(map(is_special, lead[-3:-1])) and not is_phrase(lead[-1])  # a role's name
        return () if not lead or is_special(lead[-1]) or starts_turn else lead

    def _fills_variable(self, rows: Rows, label: Run) -> bool:
        """Tells whether many other things follow a text's label too."""
        if not label:
            return False
        counts = Counter(self._sentences_after(rows, label))
        return sum(count for count in counts.values() if count >= MIN_REQUESTS) < USUAL * len(rows)

    def _without_strays(self, rows: Rows, common: set[int]) -> Rows:
        """Leaves out the requests that only quote a little of the text which the others share."""
        sample = _sample(rows)
        counts = Counter(mark for row in sample for mark in phrases(self._requests[row]) - common)
        usual = {mark for mark, count in counts.items() if count >= USUAL * len(sample)}
        return rows[[2 * len(usual.intersection(self._requests[row])) > len(usual) for row in rows.tolist()]]

    def _by_variant(self, rows: Rows, fillings: Fillings) -> list[Rows]:
        """Divides by the sentence next to a run, if a few variants are nearly all that ever stands there."""
        for run in fillings.runs:
            sides = [(run[-1], self._sentences_after(rows, run)), (run[0], self._sentences_before(rows, run))]
            for edge, sentences in sides:
                parts = self._commonest(rows, sentences, FEW_VARIANTS)
                if len(parts) < 2 or sum(map(len, parts)) < NEARLY_ALL * len(rows):
                    continue
                # Roles, and the ways in which a template ends, are no variants of a prompt.
                seen = {mark for sentence, _ in Counter(sentences).most_common(len(parts)) for mark in sentence}
                in_text = not (is_special(edge) or END in seen or all(map(is_special, seen)))
                if not (phrases(seen) or in_text) or self._share_conversations(parts[0], parts[1]):
                    continue
                if not any(self._is_a_users_own(rows, part, self.runs(part), fillings) for part in parts):
                    return parts
        return []

    def _sentences_after(self, rows: Rows, run: Run) -> list[Run]:
        places = self._places(rows, run)
        return [first_sentence(request[place + len(run) :]) for request, place in places]

    def _sentences_before(self, rows: Rows, run: Run) -> list[Run]:
        return [first_sentence(request[:place][::-1], OPENS) for request, place in self._places(rows, run)]

    def _places(self, rows: Rows, run: Run) -> list[tuple[Run, int]]:
        packed = pack(run)
        return [(self._requests[row], self._packed[row].find(packed) // 4) for row in rows.tolist()]

    def _share_conversations(self, part: Rows, others: Rows) -> bool:
        return bool(np.isin(self._conversations[part], self._conversations[others]).mean() > 1 - USUAL)

    def _by_opening(self, rows: Rows, runs: Runs) -> list[Rows]:
        """Divides requests that share hardly any text by how their template goes on: with a system prompt or not."""
        if len(phrases(marks_of(runs)) - self.template) >= OWN_PHRASES:
            return []
        following = [self._requests[row][len(runs[0])] for row in rows.tolist()]
        slight = np.array([not is_phrase(mark) for mark in following])
        parts = self._commonest(rows[slight], [mark for mark in following if not is_phrase(mark)], FEW_VARIANTS)
        roles = slight.all() and len(set(following)) <= FEW_VARIANTS
        return parts if len(set(following)) > 1 and (roles or self.ends_in_system_turn(rows, runs)) else []

    def _commonest(self, rows: Rows, values: Sequence[Hashable], count: int) -> list[Rows]:
        parts = (rows[[one == value for one in values]] for value, _ in Counter(values).most_common(count))
        return [part for part in parts if self.is_enough(part)]


def _sample(rows: Rows) -> list[int]:
    return rows[:: -(-len(rows) // SAMPLE)].tolist()


def _stands_out(length: int, peers: list[Text]) -> bool:
    """Tells whether a text is long enough for an app's, and not one of many that are about as long."""
    alike = sum(2 * other.length >= min(length, 4 * OWN_PHRASES) for other in peers)
    return length >= OWN_PHRASES and alike <= MANY_TEXTS


def _is_system_prompt(runs: Runs, own: set[int], common: set[int], header: set[int]) -> bool:
    """Tells whether a text opens the prompt, and is more than the filling of one slot in the group's own text."""
    turn = opening_turn(runs[0], header)
    if own.isdisjoint(turn):
        return False
    if len(common) < OWN_PHRASES:
        return len(own) > 1 or len(turn) < len(runs[0])
    is_own = [False, *(mark in own for mark in turn if is_phrase(mark))]
    return len(own) >= 2 * OWN_PHRASES and sum(now > before for before, now in pairwise(is_own)) > 1


def _is_short_instruction(runs: Runs, own: set[int], holders: int, group: int, peers: list[Text]) -> bool:
    """Tells whether a text begins or ends the user's turn far more often than a common saying does."""
    at_ends = {*runs[0][len(opening_turn(runs[0])) :], *(runs[-1] if runs[-1][-1] == END else ())}
    as_common = sum(2 * len(other.rows) >= holders for other in peers)
    return own <= at_ends and len(own) * holders >= INSTRUCTION_SHARE * group and as_common <= FEW_VARIANTS
