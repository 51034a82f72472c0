// Reads panels with their data frames on standard input, and prints the cells that Grafana's library makes of them.
const grafana = require("@grafana/data");
const { lastValueFrom } = require("rxjs");

globalThis.window ??= {};
globalThis.navigator ??= { languages: ["en-US"] };
grafana.standardTransformersRegistry.setInit(() =>
  [...new Set(Object.values(grafana.standardTransformers))].map((transformer) => ({
    id: transformer.id,
    name: transformer.name,
    transformation: () => Promise.resolve(transformer),
  })),
);

function configOf(panel, field, frame) {
  if (panel.type !== "table" && field.type === "string") return {}; // there, labels only name the values
  const config = { ...panel.fieldConfig?.defaults };
  for (const { matcher, properties } of panel.fieldConfig?.overrides ?? []) {
    if (grafana.getFieldMatcher(matcher)(field, frame, [frame])) {
      for (const { id, value } of properties) config[id] = value;
    }
  }
  return config;
}

async function show({ panel, frames }) {
  const theme = grafana.createTheme();
  const transformed = grafana.transformDataFrame(panel.transformations ?? [], frames.map(grafana.toDataFrame));
  return (await lastValueFrom(transformed)).map((frame) => {
    const columns = frame.fields.map((field) => {
      const config = configOf(panel, field, frame);
      const display = grafana.getDisplayProcessor({ field: { ...field, config }, theme, timeZone: "utc" });
      const cells = field.values.map((value) => grafana.formattedValueToString(display(value)));
      return [grafana.getFieldDisplayName(field, frame), cells];
    });
    return Object.fromEntries(columns);
  });
}

const panels = JSON.parse(require("fs").readFileSync(0, "utf8"), (_, value) => (value === "NaN" ? NaN : value));
Promise.all(panels.map(show)).then((shown) => console.log(JSON.stringify(shown)));
