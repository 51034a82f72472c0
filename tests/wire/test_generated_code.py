import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_generated_code_is_that_of_the_proto_files_and_suits_the_oldest_runtime(tmp_path):
    subprocess.run([ROOT / "scripts/generate_proto.sh", tmp_path], check=True)
    fresh = {path.name: path.read_text() for path in (tmp_path / "latentwatch/v1").iterdir()}
    committed = {path.name: path.read_text() for path in (ROOT / "service/latentwatch/v1").glob("*_pb2*")}
    assert fresh == committed, "run `make proto`"
    assert "Protobuf Python Version: 5.29" in fresh["monitor_pb2.py"]
