import socket

import pytest

from latentwatch.cli import run


def test_it_takes_neither_the_port_nor_the_folder_of_a_running_monitor(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert run(["check", "--listen", address, "--http", address, "--state-dir", str(tmp_path / "state")]) == 0
    assert "valid" in capsys.readouterr().out and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flags",
    [
        "--max-streams many",
        "--http nowhere",
        "--listen nowhere",
        "--listen 0.0.0.0:9470",
        "--canary-url vllm:8000",
        "--wait-for-baseline",
        "--publish /a/folder",
        "--tls-cert missing.crt --tls-key missing.key",
        "--token-file missing",
    ],
)
def test_it_refuses_what_serve_refuses_in_the_same_words(flags, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    said = []
    for command in ("check", "serve"):
        assert run([command, "--state-dir", str(tmp_path), "--http", "127.0.0.1:0", *flags.split()]) == 2
        said.append(capsys.readouterr().err.splitlines()[-1])
    assert said[0] == said[1]


@pytest.mark.parametrize("flag", ["--attention", "--device=cuda"])
def test_it_refuses_what_an_image_without_torch_cannot_do(flag, capsys, monkeypatch):
    monkeypatch.setattr("latentwatch.util.extras.find_spec", lambda name: None)
    assert run(["check", flag]) == 2 and "needs the torch extra" in capsys.readouterr().err
