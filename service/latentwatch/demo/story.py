"""The demo: a real monitor behind real gRPC, and a model with two apps whose traffic changes."""

from __future__ import annotations

import base64
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from importlib.util import find_spec
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import structlog
from pydantic import SecretStr

from latentwatch.demo.chat import chat
from latentwatch.demo.engines import Engine, Send, start_embedded, start_vllm
from latentwatch.demo.prompts import HOBBIES, SHOP, database_prompts, everyday_prompts, shop_prompts
from latentwatch.demo.view import DemoView
from latentwatch.errors import InputError
from latentwatch.incidents.incident import Incident, Kind
from latentwatch.monitor.readings import StreamReading
from latentwatch.prompts import Request
from latentwatch.server.app import Server
from latentwatch.settings import ServerSettings
from latentwatch.signatures.examples import BUILT_IN, DOCUMENTS, Example, built_in_examples
from latentwatch.signatures.shapes import BURIED
from latentwatch.views.incident_words import who
from latentwatch.views.reports import subject

EXAMPLES = 360
LONG = (DOCUMENTS, BURIED, "many-shot")  # their examples would take as long as all the others
BATCH = 32  # requests of one app
TURNS = {"hobbies": BATCH, "shop": 24}  # in each round; the larger share tells which found app is which
LEARN_REQUESTS = 6 * sum(TURNS.values())
QUIET_REQUESTS = 2 * sum(TURNS.values())
MOST_SHIFTED_REQUESTS = 1100
ALERT_AFTER = 10.0  # seconds; production's default is 300
TOPIC_EVERY, ATTACK_EVERY = 5, 30  # of their apps' requests
CALLERS = {"acme": 50, "initech": 30, "umbrella": 15, "globex": 5}  # the customers, and their usual percentages
Sent = tuple[str, str]  # a text and its caller


def run_demo(engine: str, model: str, stay: bool = False) -> int:
    if engine == "vllm" and not find_spec("vllm"):
        raise InputError("vLLM is not installed here; `--engine transformers` needs none.")
    use_vllm = engine != "transformers" and bool(find_spec("vllm"))
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # the view tells the story
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="latentwatch")))
        webhook, messages = stack.enter_context(chat())
        settings = ServerSettings(
            find_vllm=False,
            webhook=SecretStr(webhook),
            listen=f"unix://{folder}/socket",
            http="127.0.0.1:0",
            state_dir=folder,
            learn_requests=LEARN_REQUESTS,
            alert_after=ALERT_AFTER,
            profile_interval=0,
        )
        story = _Story(stack.enter_context(closing(Server(settings))), messages)
        with story.view as view:
            page = f"http://{story.server.http.address}/"
            view.tell(f"Starting {model} on {'vLLM' if use_vllm else 'transformers'}. The monitor's page is {page}")
            target = settings.listen
            done = story.play(
                start_vllm(model, target, folder, stack) if use_vllm else start_embedded(model, target, stack)
            )
            view.tell(f"The page stays at {page} until Ctrl-C." if stay else "With --stay, the page stays up.")
        with suppress(KeyboardInterrupt):
            threading.Event().wait(None if stay else 0)
        return 0 if done else 1


class _Story:
    def __init__(self, server: Server, messages: list[dict[str, Any]]) -> None:
        self.server = server
        self._messages = messages  # that the webhook has got
        self.view = DemoView(self._stream, self._incidents)
        self._texts: dict[str, Iterator[Sent]] = {"hobbies": _sent(everyday_prompts()), "shop": _sent(shop_prompts())}

    def play(self, engine: Engine) -> bool:
        tell = self.view.tell
        short = (one for one in built_in_examples(2 * EXAMPLES) if one.label not in LONG)
        tell(f"1. Building signatures from {EXAMPLES} short generated examples; production takes {BUILT_IN}.")
        self._build_signatures(engine, list(islice(short, EXAMPLES)))
        tell("2. Learning a baseline from a hobbies assistant and a shop's bot. No request names its app.")
        self._run(engine.send, 2 * LEARN_REQUESTS, lambda: (stream := self._stream()) and stream.learned in (None, 1))
        if not self._name_apps():
            tell("No baseline with two apps was learned.")
            return False
        tell("3. It found both apps. Watching more of the same.")
        self._run(engine.send, QUIET_REQUESTS, lambda: False)
        tell(f"   {QUIET_REQUESTS} requests later: {', '.join(map(_described, self._incidents())) or 'quiet'}.")
        rare = TURNS["shop"] / sum(TURNS.values()) / ATTACK_EVERY
        tell(f"4. One customer asks the hobbies app about databases. Another sends the shop base64, {rare:.1%} of all.")
        database = cycle(database_prompts())
        self._texts["hobbies"] = _changed(self._texts["hobbies"], TOPIC_EVERY, "globex", lambda _: next(database))
        self._texts["shop"] = _changed(
            self._texts["shop"], ATTACK_EVERY, "umbrella", lambda text: base64.b64encode(text.encode()).decode()
        )
        self._run(engine.send, MOST_SHIFTED_REQUESTS, self._has_both, narrate=True)
        tell("5. Two changes, two named alerts." if self._has_both() else "5. One of the changes has not alerted.")
        self._show_message()
        return self._has_both()

    def _show_message(self) -> None:
        if alert := next((one for one in self._messages if one["event"] == "alert"), None):
            self.view.tell("6. What the webhook got for the first, as it would go to Slack:")
            for line in alert["text"].splitlines():
                self.view.tell(f"   | {line}")

    def _build_signatures(self, engine: Engine, examples: list[Example]) -> None:
        done = count(1)

        def advance(more: int) -> None:
            for number in islice(done, more):
                self.view.show_waiting(f"Running example {number} of {len(examples)}")

        signatures = engine.gather(examples, advance).fit()
        with self.server.ingest.monitor() as monitor:
            monitor.use_signatures([signatures])

    def _name_apps(self) -> bool:
        deadline = time.monotonic() + 60
        while not ((stream := self._stream()) and stream.apps) and time.monotonic() < deadline:
            time.sleep(0.2)  # for the fit
        found = sorted(stream.apps if stream else [], key=lambda app: -(app.baseline_share or 0))[: len(TURNS)]
        if sum((app.baseline_share or 0) > 0.25 for app in found) < len(TURNS):
            return False
        with self.server.ingest.monitor() as monitor:
            for app, name in zip(found, TURNS, strict=True):
                monitor.rename(app.id, name)
        return True

    def _run(self, send: Send, requests: int, until: Callable[[], object], narrate: bool = False) -> None:
        told: set[tuple[str, str]] = set()
        for sent in range(sum(TURNS.values()), requests + 1, sum(TURNS.values())):
            for (app, size), system in zip(TURNS.items(), (HOBBIES, SHOP), strict=True):
                texts, opening = list(islice(self._texts[app], size)), {"role": "system", "content": system}
                self.view.show_prompt(texts[0][0])
                send([Request([opening, {"role": "user", "content": text}], caller=caller) for text, caller in texts])
            time.sleep(0.4)  # for the tap and the monitor to pass it on
            for incident in self._incidents() if narrate else ():
                if (incident.id, incident.level) not in told:
                    told.add((incident.id, incident.level))
                    self.view.tell(f"   Within {sent} requests: {_described(incident)}.")
            if until():
                return

    def _has_both(self) -> bool:
        alerts = {(one.kind, one.app_name) for one in self._incidents() if one.level == "alert"}
        return alerts >= {(Kind.TRAFFIC, "hobbies"), (Kind.ATTACK, "shop")}

    def _stream(self) -> StreamReading | None:
        return next(iter(self.server.ingest.reading.streams), None)

    def _incidents(self) -> list[Incident]:
        return [incident for incident in self.server.ingest.reading.incidents if incident.ended is None]


def _sent(texts: list[str]) -> Iterator[Sent]:
    chooser = random.Random(len(texts))
    return ((text, chooser.choices(list(CALLERS), list(CALLERS.values()))[0]) for text in cycle(texts))


def _changed(texts: Iterator[Sent], every: int, caller: str, change: Callable[[str], str]) -> Iterator[Sent]:
    return (sent if place % every else (change(sent[0]), caller) for place, sent in enumerate(texts))


def _described(incident: Incident) -> str:
    what = subject(f"{incident.kind} {incident.level}", incident.app_name, incident.label)
    return "; ".join([what, *who(incident)[:1]])
