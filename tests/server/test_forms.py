"""The buttons of an incident's page, without a browser."""

from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlencode

from tests.support.named_apps import with_two_alerts
from tests.support.programs import wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import traffic


def test_only_a_form_with_the_operator_s_token_from_this_site_decides_anything(short_dir):
    with with_two_alerts(short_dir, operator_token="0perator") as (sidecar, alerts):
        page = f"/incidents/{alerts['shop']['id']}"

        def send(form, path=page, method="POST", **headers):
            with closing(HTTPConnection(sidecar.http)) as connection:
                connection.request(method, path, urlencode(form), {"Authorization": "Bearer 0perator"} | headers)
                return connection.getresponse().status

        right = {"token": "0perator", "choice": "reject", "name": "spam é"}
        assert send(right | {"token": ""}) == send(right | {"token": "wrong"}) == 403
        assert send(right, **{"Sec-Fetch-Site": "cross-site"}) == send(right, **{"Sec-Fetch-Site": "same-site"}) == 403
        assert send({}, f"{page}?{urlencode(right)}", "GET") == 200
        assert [send(right | {"choice": "drop"}), send(right, "/metrics"), send(right, "/incidents/x")] == [
            400,
            405,
            404,
        ]
        assert send(right | {"choice": "undo"}) == send(right | {"name": "x" * 64}) == 409
        assert send({}, **{"Content-Length": "5000"}) == 413
        assert sidecar.server.ingest.reading.actions == []
        assert send(right) == 303
        (done,) = sidecar.server.ingest.reading.actions
        assert done.what == "reject" and "'spam é'" in done.detail


def test_a_standby_passes_a_form_on_to_the_leader(short_dir):
    member = partial(serving, short_dir, True, standby=True, listen="127.0.0.1:0", operator_token="0perator")
    with member() as leader:
        wait_for(lambda: leader.server.http.leading)
        leader.send(traffic(200, new_share=0.3))
        (incident,) = (one["id"] for one in leader.status()["incidents"] if one["kind"] == "traffic")
        with member() as standby, closing(HTTPConnection(standby.http)) as connection:
            wait_for(standby.status)
            connection.request("POST", f"/incidents/{incident}", "token=0perator&choice=accept")
            answer = connection.getresponse()
        assert (answer.status, answer.headers["Location"]) == (303, f"./{incident}?decided#steps")
        assert [one.what for one in leader.server.ingest.reading.actions] == ["accept"]
