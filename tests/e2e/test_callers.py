"""From a customer's `user` field on real vLLM to the message in chat, and on to the list of their requests."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from latentwatch.demo.prompts import database_prompts
from latentwatch.engines.vllm_server import VllmServer
from latentwatch.net.web import fetch
from tests.e2e.test_drift_alert import ENGINE
from tests.support.callers import USUAL
from tests.support.models import CHAT_MODEL
from tests.support.overlap import conversations
from tests.support.programs import wait_for, web_server
from tests.support.sidecar import serving

pytestmark = pytest.mark.vllm_extended


def test_the_message_names_the_caller_of_a_new_topic_and_links_to_their_requests(short_dir):
    rng, usual, new = random.Random(0), conversations("hobbies"), iter(database_prompts())
    tap = {"LATENTWATCH_TARGET": f"unix://{short_dir}/socket", "LATENTWATCH_SAMPLE_RATE": "1000"}
    sent = []  # each request's id, and whether it is off topic

    def send(count, off_topic=0):
        asked = [(next(usual), rng.choices(list(USUAL), USUAL.values())[0], False) for _ in range(count - off_topic)]
        for _ in range(off_topic):
            asked.append(([asked[0][0][0], {"role": "user", "content": next(new)}], "globex", True))
        rng.shuffle(asked)
        with ThreadPoolExecutor(20) as clients:
            answers = clients.map(lambda one: vllm.chat(one[0], user=one[1], max_tokens=1, temperature=0), asked)
            sent.extend((answer["id"], one[2]) for answer, one in zip(answers, asked, strict=True))
        wait_for(lambda: monitor.total("requests_total") == len(sent))

    def told():
        return [one for one in map(json.loads, posted["/"]) if one["kind"] == "traffic"]

    with (
        web_server() as (chat, posted),
        serving(short_dir, webhook=chat, learn_requests=300, alert_after=3) as monitor,
        closing(VllmServer(CHAT_MODEL, ENGINE, tap, short_dir / "vllm.log")) as vllm,
    ):
        vllm.wait_until_ready()
        send(320)
        wait_for(lambda: monitor.total("baseline_info"), 120)
        send(100)
        while not monitor.status()["incidents"] and len(sent) < 800:
            send(20, off_topic=4)
        noticed = len(sent)
        for _ in range(15):
            send(20, off_topic=4)
        (alert,) = wait_for(lambda: [one for one in told() if one["event"] == "alert"])
        page = fetch(re.search(r"\*Details:\* (\S+)", alert["text"])[1]).decode()

    assert re.search(r"\*Who:\* (9\d|100)% from `globex`, which is usually \d\.\d% of", alert["text"]), alert["text"]
    listed = {request: is_new for request, is_new in sent if request in page}
    since = [request in listed for request, is_new in sent[noticed:] if is_new]
    others = len(listed) - sum(listed.values())
    print(f"{alert['text']}\nListed {sum(since)} of {len(since)}; {others} of {len(listed)} are others.")
    assert sum(since) >= 0.9 * len(since) and sum(listed.values()) > 0.9 * len(listed)
