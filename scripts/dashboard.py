"""The Grafana dashboard."""

from __future__ import annotations

import json
from functools import reduce

from grafana_foundation_sdk.builders import barchart, common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
MODEL = 'model_name=~"$model"'
TAP = f'{MODEL}, source_pod=~"$pod"'
STREAM = "{{model_name}} {{adapter}} {{role}}"
APPS_ROW = "Incidents and apps"
ATTACKS_ROW = "Attacks"
DEEP_ROW = "Deep signals, where they are on"
DASHED = model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [6, 6]})
GREY = model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": "#8e8e8e"})


def watching(expression: str) -> str:
    """From the monitors that the chosen pods report to: their own sidecars, or the shared one."""
    return f"({expression} and on (instance) latentwatch_tap_info{{{TAP}}})"


def of_stream(how: str, metric: str, *by: str) -> str:
    labels = ", ".join(("model_name", "adapter", "role", *by))
    return f"{how} by ({labels}) {watching(f'latentwatch_{metric}{{{MODEL}}}')}"


def tap_rate(metric: str, by: str = "model_name") -> str:
    return f"sum by ({by}) (rate(latentwatch_tap_{metric}_total{{{TAP}}}[$__rate_interval]))"


def steps(*colours: tuple[float | None, str]) -> dashboard.ThresholdsConfig:
    levels = [model.Threshold(value, colour) for value, colour in colours]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)


def tiles(title: str, text: str, expression: str, legend: str, span: int) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(text)
        .datasource(SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(expression).legend_format(legend).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .text_mode(options.BigValueTextMode.VALUE_AND_NAME)
        .graph_mode(options.BigValueGraphMode.NONE)
        .thresholds(steps((None, "text")))
        .span(span)
        .height(5)
    )


def graph(title: str, text: str, queries: dict[str, str], unit: str = "none", span: int = 8) -> timeseries.Panel:
    """`queries` maps each legend to its expression."""
    panel = timeseries.Panel().title(title).description(text).datasource(SOURCE).unit(unit).span(span).height(8)
    for name, (legend, expression) in zip("ABCD", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(name).expr(expression).legend_format(legend).range())
    legend_below = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    return panel.legend(legend_below).axis_soft_min(0)


def with_threshold(panel: timeseries.Panel) -> timeseries.Panel:
    line = common.GraphThresholdsStyleConfig().mode(options.GraphThresholdsStyleMode.DASHED)
    return panel.thresholds(steps((None, "green"), (1, "red"))).thresholds_style(line).axis_soft_max(1.2)


def listing(title: str, text: str, expression: str, columns: list[str], empty: str, span: int) -> table.Panel:
    """A row for each series, with these labels and, if `Value` is among them, its value."""
    return (
        table.Panel()
        .title(title)
        .description(text)
        .datasource(SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(expression).format(PromQueryFormat.TABLE).instant())
        .with_transformation(model.DataTransformerConfig("filterFieldsByName", options={"include": {"names": columns}}))
        .no_value(empty)
        .span(span)
        .height(8)
    )


def incidents_and_apps() -> list:
    names = ["level", "app", "kind", "label", "incident", "model_name", "adapter", "pod"]
    by_level = " or ".join(
        f"label_replace((latentwatch_incident_share_ratio or latentwatch_incident_level * NaN) "
        f'and latentwatch_incident_level{{{MODEL}}} == {level}, "level", "{name}", "", "")'
        for level, name in ((2, "alert"), (1, "notice"))
    )
    left_out = f'label_replace(latentwatch_incidents_left_out{{{MODEL}}} * NaN, "incident", "and more", "", "")'
    incidents = listing(
        "Open incidents",
        "`latentwatch incidents show ID`, in that pod, gives the details.",
        f"max by ({', '.join(names)}) ({by_level} or {left_out})",
        [*names, "Value"],
        "-",
        16,
    )
    skipped = f'increase(latentwatch_tap_dropped_total{{{MODEL}, cause="too_many_adapters"}}[1h]) > 0'
    unwatched = f"group by (model_name, adapter, cause) (latentwatch_unwatched{{{MODEL}}} or {skipped})"
    app = "{{app}} " + STREAM
    shares = {
        app: of_stream("avg", "app_share_ratio", "app"),
        f"baseline {app}": of_stream("avg", "app_share_baseline_ratio", "app"),
    }
    as_share = [model.DynamicConfigValue("displayName", "share"), model.DynamicConfigValue("unit", "percentunit")]
    return [
        incidents.override_by_name("Value", as_share),
        listing(
            "Not watched",
            "docs/runbooks.md explains each cause.",
            unwatched,
            ["model_name", "adapter", "cause"],
            "-",
            8,
        ),
        graph(
            "Incidents by app",
            "1 notice, 2 alert.",
            {"{{kind}} " + app: of_stream("max", "incident_level", "app", "kind")},
        ),
        graph("Apps' shares", "Of the latest distinct requests.", shares, "percentunit").override_by_query(
            "B", [GREY, DASHED]
        ),
        with_threshold(
            graph("Apps' scores", "Each app's highest; 1 is a notice.", {app: of_stream("max", "app_score", "app")})
        ),
    ]


def attacks_and_signatures() -> list:
    attacks = f'latentwatch_incident_share_ratio{{{MODEL}, kind="attack"}}'
    without = f"0 * latentwatch_requests_total{{{MODEL}}}"
    signatures = f"min by (model_name) (latentwatch_signatures_info{{{MODEL}}} or ignoring (signatures_id) {without})"
    building = f"max by (model_name) (latentwatch_signature_build_ratio{{{MODEL}}})"
    return [
        graph(
            "Attacks by app",
            "The share of requests in each open incident of kind attack, by app and shape.",
            {"{{label}} in {{app}} " + STREAM: f"max by (model_name, adapter, role, app, label) {watching(attacks)}"},
            "percentunit",
            16,
        ),
        graph(
            "Signatures",
            "1 once a model has them, and the progress of a build. Without them no attack is looked for.",
            {"{{model_name}}": signatures, "building {{model_name}}": building},
            "percentunit",
        ),
    ]


def verdict() -> stat.Panel:
    """The worst incident; without one, the least that any of the model's monitors can say."""
    codes = {'"blind|mismatch"': -1, '"learning|new_revision"': -2, '"watching"': 0, '"not_enough_data|idle"': -3}
    cases = (
        f"0 * max by (model_name) (latentwatch_stream_state{{{MODEL}, state=~{states}}} == 1) + {code}"
        for states, code in codes.items()
    )
    level = f"max by (model_name) (latentwatch_drift_level{{{MODEL}}})"
    blind, *others = cases
    expression = " or ".join((f"{level} == 2", blind, f"{level} == 1", *others))
    looks = {2: "ALERT red", 1: "Notice yellow", 0: "Quiet green", -1: "Blind orange", -2: "Learning blue"}
    results = {
        str(code): model.ValueMappingResult(*look.rsplit(maxsplit=1))
        for code, look in (looks | {-3: "Too little traffic blue"}).items()
    }
    return (
        tiles("Verdict", "`latentwatch status` gives the reasons.", expression, "{{model_name}}", 12)
        .mappings([model.ValueMap(results)])
        .color_mode(options.BigValueColorMode.BACKGROUND)
        .no_value("No monitor")
    )


def banded(title: str, text: str, metric: str, unit: str = "") -> timeseries.Panel:
    queries = {
        STREAM: of_stream("avg", f"{metric}{unit}"),
        f"baseline {STREAM}": of_stream("avg", f"{metric}_baseline{unit}"),
        "{{edge}} edge " + STREAM: of_stream("avg", f"{metric}_band{unit}", "edge"),
    }
    return graph(title, text, queries).override_by_query("B", [GREY]).override_by_query("C", [GREY, DASHED])


def deep(title: str, signal: str, unit: str = "none") -> timeseries.Panel:
    def mean(metric: str) -> str:
        series = watching(f'latentwatch_{metric}{{{MODEL}, signal="{signal}"}}')
        return f"avg by (model_name, layer) {series}"

    legend = "{{model_name}} {{layer}}"
    queries = {legend: mean("deep_signal"), f"baseline {legend}": mean("deep_signal_baseline")}
    return graph(title, "Over the latest 64 scored requests.", queries, unit).override_by_query("B", [GREY, DASHED])


def by_layer(title: str, metric: str) -> barchart.Panel:
    sides = " or ".join(
        f'label_replace({of_stream("avg", name, "layer")}, "side", "{side}", "", "")'
        for side, name in (("now", metric), ("baseline", f"{metric}_baseline"))
    )
    padded = f'label_replace({sides}, "layer", "0$1", "layer", "(.)")'  # the bars are sorted as text
    expression = f'label_join({padded}, "series", " ", "model_name", "adapter", "role", "side")'
    matrix = {"rowField": "layer", "columnField": "series", "valueField": "Value"}
    return (
        barchart.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(expression).format(PromQueryFormat.TABLE).instant())
        .with_transformation(model.DataTransformerConfig("sortBy", options={"sort": [{"field": "layer"}]}))
        .with_transformation(model.DataTransformerConfig("groupingToMatrix", options=matrix))
        .span(12)
        .height(8)
    )


def rows() -> dict[str, list]:
    states = f"count by (state) (latentwatch_stream_state{{{MODEL}}} == 1)"
    learned = f"max by (model_name) (latentwatch_learning_ratio{{{MODEL}}})"
    learned += f" or max by (model_name) (latentwatch_baseline_info{{{MODEL}}})"
    pods = f"latentwatch_pod_score{{{TAP}}} or on (instance) label_replace("
    pods += f'latentwatch_drift_score{{{MODEL}, signal="traffic", pod=~"$pod"}}, "source_pod", "$1", "pod", "(.*)")'
    in_steps = f"avg by (model_name) (rate(latentwatch_tap_step_seconds_total{{{TAP}}}[$__rate_interval]))"
    traces = f"latentwatch_traces_total{{{MODEL}}}"
    monitors = "and on (job, instance) latentwatch_build_info"
    return {
        "Verdict": [
            verdict(),
            tiles("Streams", "A stream is a model, revision, adapter and role.", states, "{{state}}", 6),
            tiles("Baseline", "How much of it has been learned.", learned, "{{model_name}}", 6).unit("percentunit"),
        ],
        APPS_ROW: incidents_and_apps(),
        ATTACKS_ROW: attacks_and_signatures(),
        "Drift": [
            with_threshold(
                graph("Scores", "1 is a notice.", {"{{signal}} " + STREAM: of_stream("max", "drift_score", "signal")})
            ),
            graph("Levels", "1 notice, 2 alert.", {"{{kind}} " + STREAM: of_stream("max", "drift_level", "kind")}),
            with_threshold(
                graph(
                    "Pods",
                    "The ten highest: against their peers on a shared monitor, against the baseline in sidecars.",
                    {"{{source_pod}}": f"topk(10, max by (source_pod) ({pods}))"},
                )
            ),
        ],
        "Latent profile": [
            banded("Entropy floor", "In nats: how certain the model gets.", "entropy_floor", "_nats"),
            banded("Effective rank", "The largest of any layer; for sidecars, their mean.", "effective_rank_max"),
            banded("Participation ratio", "Likewise.", "participation_ratio_max"),
            by_layer("Effective rank by layer", "effective_rank"),
            by_layer("Participation ratio by layer", "participation_ratio"),
        ],
        DEEP_ROW: [
            deep("Lens: the chosen token's probability", "lens_probability"),
            deep("Lens: entropy", "lens_entropy"),
            deep("Lens: prediction depth", "lens_depth"),
            deep("PHi: nats for each dimension", "phi_kl"),
            deep("Attention: the largest LapEigval", "attention_lap_eigval"),
            deep("Attention: answers that the probe flags", "attention_flagged", "percentunit"),
            graph(
                "Traces",
                "Scored, or why not. docs/deep-signals.md explains each cause.",
                {"{{signal}}: {{outcome}}": f"sum by (signal, outcome) (rate({traces}[$__rate_interval]))"},
                "reqps",
                24,
            ),
        ],
        "The monitor's health and cost": [
            graph(
                "Samples",
                "Requests that the taps saw, sampled and lost.",
                {
                    "seen {{model_name}}": tap_rate("requests"),
                    "sampled {{model_name}}": tap_rate("sampled"),
                    "dropped: {{cause}}": tap_rate("dropped", "cause"),
                },
                "reqps",
            ),
            graph(
                "Taps",
                "docs/vllm.md explains each reason.",
                {"{{state}} {{reason}}": f"count by (state, reason) (latentwatch_tap_info{{{TAP}}})"},
            ),
            graph(
                "The tap's cost",
                "As a share of an engine's time.",
                {"in steps {{model_name}}": in_steps, "sender {{model_name}}": in_steps.replace("_step_", "_sender_")},
                "percentunit",
            ),
            graph(
                "Failures",
                "In the last 10 minutes.",
                {
                    "error: {{stage}}": "sum by (stage) (increase(latentwatch_errors_total[10m]))",
                    "rejected: {{reason}}": "sum by (reason) (increase(latentwatch_rejected_total[10m]))",
                    "restarts": "sum(increase(latentwatch_restarts_total[10m]))",
                },
            ),
            graph(
                "CPU",
                "Cores, in the busiest monitor.",
                {"cores": f"max(rate(process_cpu_seconds_total[$__rate_interval]) {monitors})"},
            ),
            graph("Memory", "In the largest.", {"resident": f"max(process_resident_memory_bytes {monitors})"}, "bytes"),
        ],
    }


def choice(name: str, query: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(name).label(name.title()).datasource(SOURCE).query(query)
    return variable.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).multi(True).include_all(True).all_value(".*")


def dashboard_json() -> str:
    board = (
        dashboard.Dashboard("latentwatch")
        .uid("latentwatch")
        .tags(["latentwatch", "vllm"])
        .time("now-6h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(choice("model", "label_values(latentwatch_stream_state, model_name)"))
        .with_variable(choice("pod", f"label_values(latentwatch_tap_info{{{MODEL}}}, source_pod)"))
    )
    for title, panels in rows().items():
        row = dashboard.Row(title)
        if title == DEEP_ROW:  # folded away, since most monitors have nothing to show there
            board.with_row(reduce(dashboard.Row.with_panel, panels, row.collapsed(True)))
        else:
            reduce(dashboard.Dashboard.with_panel, panels, board.with_row(row))
    document = json.loads(JSONEncoder().encode(board.build()))
    nested = [panel for row in document["panels"] for panel in (row, *row.get("panels", ()))]
    for number, panel in enumerate(nested, 1):
        panel["id"] = number
    lines = ",\n".join(f"  {json.dumps(panel, sort_keys=True)}" for panel in document.pop("panels"))
    return f'{json.dumps(document, sort_keys=True)[:-1]}, "panels": [\n{lines}\n]}}\n'  # a line for each panel
