"""A shared monitor of release 0.2.0, in the clear and without a login, upgraded while requests flow."""

from latentwatch import __version__
from tests.cluster import steps
from tests.cluster.release import MONITOR_PODS, NO_SIGNATURES, VLLM_PODS
from tests.cluster.tools import eventually
from tests.release.source import unpack_release

TAG = "last"


def test_the_upgrade_keeps_the_baseline_and_brings_tls_and_the_tokens(new_release, images, scratch):
    source = unpack_release(scratch / "0.2.0", "0.2.0")
    with new_release(f"topology=shared,vllm.replicas=2,image.tag={TAG},{NO_SIGNATURES}") as release:
        release.node.load(images.latentwatch(source, TAG))
        steps.install_the_old_release(release, source / "helm/latentwatch")
        assert release.page(*release.names(MONITOR_PODS), "/api/v1/incidents")
        with steps.replacing_both_pods_without_a_spare_gpu(release), release.serving("An upgrade from 0.2.0"):
            release.change(f"image.tag={__version__}")
            release.settle()
        (monitor,) = release.names(MONITOR_PODS)
        eventually(lambda: release.watched(monitor) >= release.names(VLLM_PODS))
        assert all("LATENTWATCH_TARGET_CA" in str(pod["spec"]) for pod in release.pods(VLLM_PODS))
        assert release.page(monitor, "/metrics") and not release.page(monitor, "/api/v1/incidents")
        assert release.kubectl("exec", monitor, "--", "latentwatch", "baseline", "relearn", check=False).returncode == 0
