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
NAMESPACE = 'namespace=~"$namespace"'
MODEL = f'{NAMESPACE}, model_name=~"$model"'
TAP = f'{MODEL}, source_pod=~"$pod"'
NAME = "{{namespace}} {{model_name}}"
STREAM = NAME + " {{adapter}} {{role}}"
APPS_ROW = "Incidents and apps"
PICTURES_ROW = "Each app"
ATTACKS_ROW = "Attacks"
ANSWERS_ROW = "Answers"
DEEP_ROW = "Deep signals, where they are on"
DASHED = model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [6, 6]})
NAN_IS_UNKNOWN = {"type": "special", "options": {"match": "null+nan", "result": {"text": "-"}}}
GREY = model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": "#8e8e8e"})


def watching(expression: str) -> str:
    """From the monitors that the chosen pods report to: their own sidecars, or the shared one."""
    return f"({expression} and on (namespace, instance) latentwatch_tap_info{{{TAP}}})"


def of_stream(how: str, metric: str, *by: str) -> str:
    labels = ", ".join(("namespace", "model_name", "adapter", "role", *by))
    series = watching(f"latentwatch_{metric}{{{MODEL}}}")
    return f"{how} by ({labels}) {f'({named_app(series)})' if 'app' in by else series}"


def tap_rate(metric: str, by: str = "model_name") -> str:
    return f"sum by (namespace, {by}) (rate(latentwatch_tap_{metric}_total{{{TAP}}}[$__rate_interval]))"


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
    return panel.legend(legend_below()).axis_soft_min(0)


def legend_below() -> common.VizLegendOptions:
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    return legend.placement(options.LegendPlacement.BOTTOM)


def with_threshold(panel: timeseries.Panel) -> timeseries.Panel:
    line = common.GraphThresholdsStyleConfig().mode(options.GraphThresholdsStyleMode.DASHED)
    return panel.thresholds(steps((None, "green"), (1, "red"))).thresholds_style(line).axis_soft_max(1.2)


def listing(title: str, text: str, expressions: list[str], columns: dict[str, str], span: int) -> table.Panel:
    """A row for each set of labels. `columns` gives the fields to show, in order, with their headings."""
    panel = table.Panel().title(title).description(text).datasource(SOURCE).no_value("-").span(span).height(8)
    for name, expression in zip("AB", expressions, strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(name).expr(expression).format(PromQueryFormat.TABLE).instant())
    steps = {
        "merge": {},
        "filterFieldsByName": {"include": {"names": list(columns)}},
        "organize": {"indexByName": {name: place for place, name in enumerate(columns)}, "renameByName": columns},
        "sortBy": {"sort": [{"field": next(iter(columns.values()))}]},
    }
    return panel.transformations([model.DataTransformerConfig(name, options=how) for name, how in steps.items()])


def named_app(expression: str) -> str:
    """Where the scrape gives its targets a label `app`, the monitor's arrives as `exported_app`."""
    return f'label_replace({expression}, "app", "$1", "exported_app", "(.+)")'


def open_incidents() -> table.Panel:
    labels = ["level", "app", "kind", "label", "incident", "namespace", "model_name", "adapter", "pod", "url"]
    page = "topk by (namespace, job, instance) (1, latentwatch_page_info)"

    def column(metric: str, *more: str) -> str:
        by_level = (
            f"label_replace(({metric} or latentwatch_incident_level * NaN) "
            f'and latentwatch_incident_level{{{MODEL}}} == {level}, "level", "{name}", "", "")'
            for level, name in ((2, "alert"), (1, "notice"))
        )
        series = named_app(" or ".join((*by_level, *more)))
        return f"max by ({', '.join(labels)}) ({series} * on (namespace, job, instance) group_left (url) {page})"

    left_out = f'label_replace(latentwatch_incidents_left_out{{{MODEL}}} * NaN, "incident", "and more", "", "")'
    queries = [
        column("latentwatch_incident_share_ratio", left_out),
        column("1000 * latentwatch_incident_onset_timestamp_seconds", left_out),
    ]
    columns = {name: name for name in labels[:4]} | {"Value #A": "share", "Value #B": "onset"}
    columns |= {name: name.removesuffix("_name") for name in labels[4:]}
    colours = model.ValueMap({"alert": look("ALERT red"), "notice": look("Notice yellow")})
    link = {"title": "Open the incident", "url": "${__data.fields.url:raw}/incidents/${__value.raw}"}
    settings = {
        "level": {"mappings": [colours], "custom.cellOptions": {"type": "color-background"}},
        "share": {"unit": "percentunit", "mappings": [NAN_IS_UNKNOWN]},
        "onset": {"unit": "dateTimeAsIso", "mappings": [NAN_IS_UNKNOWN]},
        "incident": {"links": [link]},
        "url": {"custom.hidden": True},
    }
    panel = listing("Open incidents", "Each id opens its incident on the monitor's page.", queries, columns, 18)
    for name, values in settings.items():
        panel.override_by_name(name, [model.DynamicConfigValue(*item) for item in values.items()])
    return panel


def onsets() -> dict:
    """Marks each incident at its latest estimate of the onset, which is the series' value."""
    latest = f"last_over_time(latentwatch_incident_onset_timestamp_seconds{{{MODEL}}}[$__range] @ end())"
    expression = f"1000 * max by (namespace, model_name, app, kind, label, incident) ({named_app(latest)})"
    return {
        "name": "Onsets of incidents",
        "datasource": SOURCE.to_json(),
        "enable": True,
        "iconColor": "orange",
        "expr": expression,
        "step": "5m",
        "useValueForTime": True,
        "titleFormat": "{{kind}} {{app}}: {{label}}",
        "textFormat": "Incident {{incident}} of {{model_name}} {{namespace}}",
        "tagKeys": "app,kind",
    }


def look(text_and_colour: str) -> model.ValueMappingResult:
    return model.ValueMappingResult(*text_and_colour.rsplit(maxsplit=1))


def incidents_and_apps() -> list:
    causes = {"namespace": "namespace", "model_name": "model", "adapter": "adapter", "cause": "cause"}
    unwatched = f"group by ({', '.join(causes)}) (latentwatch_unwatched{{{MODEL}}})"
    app = "{{app}} " + STREAM
    shares = {
        app: of_stream("avg", "app_share_ratio", "app"),
        f"baseline {app}": of_stream("avg", "app_share_baseline_ratio", "app"),
    }
    levels = {"{{kind}} " + app: of_stream("max", "incident_level", "app", "kind")}
    return [
        open_incidents(),
        verdict(),
        graph("Incidents by app", "1 notice, 2 alert.", levels, span=18),
        listing("Not watched", "The runbooks explain each cause.", [unwatched], causes, 6),
        graph("Apps' shares", "Of the latest distinct requests.", shares, "percentunit", 12).override_by_query(
            "B", [GREY, DASHED]
        ),
        with_threshold(
            graph(
                "Apps' scores",
                "Each app's highest; 1 is a notice.",
                {app: of_stream("max", "app_score", "app")},
                span=12,
            )
        ),
    ]


def app_pictures() -> list:
    app = "{{app}} " + STREAM
    kinds = {
        "{{kind}} in " + app: of_stream("avg", "app_requests_ratio", "app", "kind"),
        "baseline {{kind}} in " + app: of_stream("avg", "app_requests_baseline_ratio", "app", "kind"),
    }
    faults = of_stream("avg", "app_answers_ratio", "app", "outcome").replace(MODEL, f'{MODEL}, outcome!="sound"')
    changed = {"{{change}} of " + app: f"time() - {of_stream('max', 'app_change_timestamp_seconds', 'app', 'change')}"}
    caveat = "latentwatch does not judge whether answers are right."
    return [
        graph(
            "What apps' traffic consists of", "Now, and in the baseline.", kinds, "percentunit", 12
        ).override_by_query("B", [GREY, DASHED]),
        graph("Apps' answers with a symptom", caveat, {"{{outcome}} in " + app: faults}, "percentunit", 12),
        graph("Apps' answers' length", "Mean tokens.", {app: of_stream("avg", "app_answer_tokens", "app")}),
        graph("Apps' answers' entropy", "Mean nats.", {app: of_stream("avg", "app_answer_entropy_nats", "app")}),
        graph("Time since each change", "It drops at an edit of a prompt, a rollout or a new baseline.", changed, "s"),
    ]


def attacks_and_signatures() -> list:
    attacks = f'latentwatch_incident_share_ratio{{{MODEL}, kind="attack"}}'
    labels = "namespace, model_name, adapter, role, app, label"
    without = f"0 * latentwatch_requests_total{{{MODEL}}}"
    signatures = (
        f"min by (namespace, model_name) (latentwatch_signatures_info{{{MODEL}}} or ignoring (signatures_id) {without})"
    )
    building = f"max by (namespace, model_name) (latentwatch_signature_build_ratio{{{MODEL}}})"
    return [
        graph(
            "Attacks by app",
            "The share of requests in each open incident of kind attack, by app and shape.",
            {"{{label}} in {{app}} " + STREAM: f"max by ({labels}) ({named_app(watching(attacks))})"},
            "percentunit",
            16,
        ),
        graph(
            "Signatures",
            "1 once a model has them, and the progress of a build. Without them no attack is looked for.",
            {NAME: signatures, f"building {NAME}": building},
            "percentunit",
        ),
    ]


def answers() -> list:
    def rate(by: str, matcher: str = "") -> str:
        return f"sum by ({by}) (rate(latentwatch_answers_total{{{MODEL}{matcher}}}[$__rate_interval]))"

    names = "namespace, model_name"
    wrong = rate(f"{names}, outcome", ', outcome!="sound"') + f" / ignoring (outcome) group_left () {rate(names)}"
    unused = {"{{cause}} " + STREAM: of_stream("max", "answers_unused_ratio", "cause")}
    return [
        graph("Faulty answers", "Their share of the whole answers.", {"{{outcome}} " + NAME: wrong}, "percentunit"),
        graph("Answers judged", "Sampled requests that were followed to their ends.", {NAME: rate(names)}, "reqps"),
        graph("Answers not judged", "docs/how-it-detects.md explains each cause.", unused, "percentunit"),
    ]


def verdict() -> stat.Panel:
    """The worst incident; without one, the least that any of the model's monitors can say."""

    def any_of(series: str, code: int) -> str:
        return f"{code} * group by (namespace, model_name) ({series})"

    def state(states: str, code: int) -> str:
        return any_of(f'latentwatch_stream_state{{{MODEL}, state=~"{states}"}} == 1', code)

    level = f"max by (namespace, model_name) (latentwatch_drift_level{{{MODEL}}})"
    known = "latentwatch_stream_state or latentwatch_tap_info"
    empty = f"latentwatch_build_info{{{NAMESPACE}}} unless on (namespace) ({known})"
    cases = {
        "ALERT red": (2, f"{level} == 2"),
        "Blind orange": (-1, state("blind|mismatch", -1)),
        "Notice yellow": (1, f"{level} == 1"),
        "Learning blue": (-2, state("learning|new_revision", -2)),
        "Quiet green": (0, state("watching", 0)),
        "Too little traffic blue": (-3, state("not_enough_data|idle", -3)),
        "Monitor down orange": (-4, any_of(f"model:latentwatch_outage:group{{{MODEL}}}", -4)),
        "No samples yet blue": (-5, any_of(f"latentwatch_tap_info{{{MODEL}}} or ({empty})", -5)),
    }
    expression = " or ".join(found for _, found in cases.values())
    return (
        tiles("Verdict", "`latentwatch status` gives the reasons.", expression, NAME, 6)
        .height(8)
        .mappings([model.ValueMap({str(code): look(text) for text, (code, _) in cases.items()})])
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


def deep(title: str, signals: str, unit: str = "none") -> timeseries.Panel:
    def mean(metric: str) -> str:
        series = watching(f'latentwatch_{metric}{{{MODEL}, signal=~"{signals}"}}')
        return f"avg by (namespace, model_name, signal, layer) {series}"

    legend = NAME + " {{signal}} {{layer}}"
    queries = {legend: mean("deep_signal"), f"baseline {legend}": mean("deep_signal_baseline")}
    return graph(title, "Over the latest 64 scored requests.", queries, unit).override_by_query("B", [GREY, DASHED])


def by_layer(title: str, metric: str) -> barchart.Panel:
    sides = " or ".join(
        f'label_replace({of_stream("avg", name, "layer")}, "side", "{side}", "", "")'
        for side, name in (("now", metric), ("baseline", f"{metric}_baseline"))
    )
    padded = f'label_replace({sides}, "layer", "0$1", "layer", "(.)")'  # the bars are sorted as text
    expression = f'label_join({padded}, "series", " ", "namespace", "model_name", "adapter", "role", "side")'
    matrix = {"rowField": "layer", "columnField": "series", "valueField": "Value"}
    return (
        barchart.Panel()
        .title(title)
        .datasource(SOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(expression).format(PromQueryFormat.TABLE).instant())
        .with_transformation(model.DataTransformerConfig("sortBy", options={"sort": [{"field": "layer"}]}))
        .with_transformation(model.DataTransformerConfig("groupingToMatrix", options=matrix))
        .legend(legend_below())
        .span(12)
        .height(8)
    )


def rows() -> dict[str, list]:
    states = f"count by (namespace, state) (latentwatch_stream_state{{{MODEL}}} == 1)"
    learned = f"max by (namespace, model_name) (latentwatch_learning_ratio{{{MODEL}}})"
    learned += f" or max by (namespace, model_name) (latentwatch_baseline_info{{{MODEL}}})"
    pods = f"latentwatch_pod_score{{{TAP}}} or on (namespace, instance) label_replace("
    pods += f'latentwatch_drift_score{{{MODEL}, signal="traffic", pod=~"$pod"}}, "source_pod", "$1", "pod", "(.*)")'
    in_steps = f"avg by (namespace, model_name) (rate(latentwatch_tap_step_seconds_total{{{TAP}}}[$__rate_interval]))"
    traces = f"sum by (namespace, signal, outcome) (rate(latentwatch_traces_total{{{MODEL}}}[$__rate_interval]))"
    taps = f"count by (namespace, state, reason) (latentwatch_tap_info{{{TAP}}})"
    unusable = f"sum by (namespace, file) (latentwatch_credentials_failed{{{NAMESPACE}}})"
    monitors = f"and on (namespace, job, instance) latentwatch_build_info{{{NAMESPACE}}}"
    cores = f"max by (namespace) (rate(process_cpu_seconds_total[$__rate_interval]) {monitors})"
    roles = " or ".join(
        f'label_replace(count by (namespace) (latentwatch_leader{{{NAMESPACE}}} == {value}), "part", "{part}", "", "")'
        for value, part in ((1, "watching"), (0, "standing by"))
    )

    def recent(metric: str, by: str = "") -> str:
        return f"sum by (namespace, {by}) (increase(latentwatch_{metric}_total{{{NAMESPACE}}}[10m]))"

    return {
        APPS_ROW: incidents_and_apps(),
        PICTURES_ROW: app_pictures(),
        ATTACKS_ROW: attacks_and_signatures(),
        ANSWERS_ROW: answers(),
        "Drift": [
            with_threshold(
                graph("Scores", "1 is a notice.", {"{{signal}} " + STREAM: of_stream("max", "drift_score", "signal")})
            ),
            graph("Levels", "1 notice, 2 alert.", {"{{kind}} " + STREAM: of_stream("max", "drift_level", "kind")}),
            with_threshold(
                graph(
                    "Pods",
                    "The ten highest: against their peers on a shared monitor, against the baseline in sidecars.",
                    {"{{namespace}} {{source_pod}}": f"topk(10, max by (namespace, source_pod) ({pods}))"},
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
            deep("Lens: entropy, and divergence from the final prediction", "lens_entropy|lens_divergence"),
            deep("Lens: prediction depth", "lens_depth"),
            deep("PHi: nats for each dimension", "phi_kl"),
            deep("Attention: the largest LapEigval", "attention_lap_eigval|attention_computed_lap_eigval"),
            deep("Attention: answers that the probe flags", "attention_flagged", "percentunit"),
            graph(
                "Traces",
                "Scored, or why not. docs/offline-tools.md explains each cause.",
                {"{{namespace}} {{signal}}: {{outcome}}": traces},
                "reqps",
                24,
            ),
        ],
        "The monitor's health and cost": [
            tiles("Streams", "A stream is a model, revision, adapter and role.", states, "{{namespace}} {{state}}", 8),
            tiles("Baseline", "How much of it has been learned.", learned, NAME, 8).unit("percentunit"),
            tiles("Monitors", "Those that watch, and those that stand by.", roles, "{{namespace}} {{part}}", 8),
            graph(
                "Samples",
                "Requests that the taps saw, sampled and lost.",
                {
                    f"seen {NAME}": tap_rate("requests"),
                    f"sampled {NAME}": tap_rate("sampled"),
                    "{{namespace}} dropped: {{cause}}": tap_rate("dropped", "cause"),
                },
                "reqps",
            ),
            graph(
                "Taps",
                "docs/deploying.md explains each reason.",
                {"{{namespace}} {{state}} {{reason}}": taps},
            ),
            graph(
                "The tap's cost",
                "As a share of an engine's time.",
                {f"in steps {NAME}": in_steps, f"sender {NAME}": in_steps.replace("_step_", "_sender_")},
                "percentunit",
            ),
            graph(
                "Failures",
                "In the last 10 minutes.",
                {
                    "{{namespace}} error: {{stage}}": recent("errors", "stage"),
                    "{{namespace}} rejected: {{reason}}": recent("rejected", "reason"),
                    "{{namespace}} restarts": recent("restarts"),
                    "{{namespace}} unusable file: {{file}}": unusable,
                },
            ),
            graph(
                "CPU",
                "Cores, in the busiest monitor.",
                {"{{namespace}} cores": cores},
            ),
            graph(
                "Memory",
                "In the largest.",
                {"{{namespace}} resident": f"max by (namespace) (process_resident_memory_bytes {monitors})"},
                "bytes",
            ),
        ],
    }


def choice(name: str, query: str) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(name).label(name.title()).datasource(SOURCE).query(query)
    return variable.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).multi(True).include_all(True).all_value(".*")


def dashboard_json() -> str:
    known = '__name__=~"latentwatch_(stream_state|tap_info)"'
    board = (
        dashboard.Dashboard("latentwatch")
        .uid("latentwatch")
        .tags(["latentwatch", "vllm"])
        .time("now-6h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(choice("namespace", "label_values(latentwatch_build_info, namespace)"))
        .with_variable(choice("model", f"label_values({{{known}, {NAMESPACE}}}, model_name)"))
        .with_variable(choice("pod", f"label_values(latentwatch_tap_info{{{MODEL}}}, source_pod)"))
    )
    for title, panels in rows().items():
        row = dashboard.Row(title)
        if title == DEEP_ROW:  # folded away, since most monitors have nothing to show there
            board.with_row(reduce(dashboard.Row.with_panel, panels, row.collapsed(True)))
        else:
            reduce(dashboard.Dashboard.with_panel, panels, board.with_row(row))
    document = json.loads(JSONEncoder().encode(board.build()))
    document["annotations"] = {"list": [onsets()]}  # the builder lacks the Prometheus data source's own keys
    nested = [panel for row in document["panels"] for panel in (row, *row.get("panels", ()))]
    for number, panel in enumerate(nested, 1):
        panel["id"] = number
    lines = ",\n".join(f"  {json.dumps(panel, sort_keys=True)}" for panel in document.pop("panels"))
    return f'{json.dumps(document, sort_keys=True)[:-1]}, "panels": [\n{lines}\n]}}\n'  # a line for each panel
