from __future__ import annotations

import re
import time
from collections import Counter, deque
from concurrent.futures import Future, ThreadPoolExecutor

from pydantic import Field, SecretStr

from latentwatch.cli.prompt_files import PromptOptions, checked_prompts
from latentwatch.cli.terminal import complain, progress, say
from latentwatch.errors import InputError
from latentwatch.net.vllm_api import ask, authorisation, base_url, served_model
from latentwatch.net.web import HttpError
from latentwatch.prompts import Request, as_text, shortened

TIMEOUT = 600.0
SHORTEST_CUT = 64  # characters; if so few do not fit, the prompt's length is not the cause
_TOO_LONG = re.compile(r"maximum (context|model) length")


class SendOptions(PromptOptions):
    url: str = Field(description="vLLM's address, such as `http://127.0.0.1:8000`.")
    model: str | None = Field(None, description="The served model or adapter; by default the first that vLLM lists.")
    api_key: SecretStr = Field(SecretStr(""), description="vLLM's API key.")
    max_new_tokens: int = Field(32, ge=1, description="Tokens to generate. Unless given, a record's own limit wins.")
    temperature: float | None = Field(None, ge=0, description="By default a record's own, or the server's.")
    rate: float = Field(
        8.0, ge=1e-4, description="Requests a second, at most. A tap samples up to 9, or fewer on a slow machine."
    )
    concurrency: int = Field(16, ge=1, le=1024, description="Requests under way, at most.")


def send(options: SendOptions) -> int:
    server, headers = base_url(options.url, "--url"), authorisation(options.api_key.get_secret_value().strip())
    prompts, count = checked_prompts(options)
    model = options.model or served_model(server, headers)
    usual = {"model": model, "max_tokens": options.max_new_tokens}
    given = usual if "max_new_tokens" in options.model_fields_set else {}
    given = given | ({} if options.temperature is None else {"temperature": options.temperature})

    def send_one(number: int, prompt: Request) -> str:
        body = {**usual, **prompt.settings, **given}
        body |= {"min_tokens": min(body["min_tokens"], body["max_tokens"])} if "min_tokens" in body else {}
        tried, length = prompt, len(as_text(prompt.prompt))
        while True:
            try:
                ask(server, tried, body, headers | {"X-Request-Id": f"prompt-{number}"}, TIMEOUT)
                return "sent" if tried is prompt else "cut"
            except HttpError as error:
                if error.status != 400:
                    raise
                if (length := length * 3 // 4) < SHORTEST_CUT or not _TOO_LONG.search(error.detail):
                    refusals.append(error.detail)
                    return "refused"
            tried = prompt._replace(prompt=shortened(prompt.prompt, length))  # vLLM would cut off its beginning

    outcomes, refusals, waiting = Counter[str](), deque[str](maxlen=1), deque[Future[str]]()
    with progress("Sending", count) as advance, ThreadPoolExecutor(options.concurrency) as clients:

        def collect(leaving: int) -> None:
            while len(waiting) > leaving:
                try:
                    outcomes[waiting.popleft().result()] += 1
                except HttpError as error:
                    raise InputError(f"After {outcomes.total()} of {count} prompts: {error}") from error
                advance(1)

        due = 0.0
        for number, prompt in enumerate(prompts, 1):
            collect(options.concurrency - 1)
            time.sleep(max(0.0, due - time.monotonic()))
            due = time.monotonic() + 1 / options.rate
            waiting.append(clients.submit(send_one, number, prompt))
        collect(0)
    say(f"Sent {count - outcomes['refused']} prompts to {model}; {outcomes['cut']} were too long and were cut.")
    if refusals:
        complain(f"vLLM refused {outcomes['refused']} more, the last with: {refusals[0][:300]}")
        if "max_tokens" not in given and re.search(r"max_(completion_)?tokens|output tokens", refusals[0]):
            complain("--max-new-tokens replaces the records' own limits.")
    return int(bool(refusals))
