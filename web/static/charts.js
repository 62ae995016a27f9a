// Draws the chart data of maialab.charts.data with Observable Plot.
(() => {
  const DASHES = { dashed: "7 4", dotted: "2 4" };

  const tick = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 4 });

  function scale(axis, values, pixels, across = true) {
    const domain = axis.limits ?? [axis.log ? d3.min(values) : 0, d3.max(values) || 1];
    const options = { label: axis.label, labelArrow: "none", domain, grid: true, tickFormat: tick };
    if (!axis.log) return { ...options, ticks: Math.max(2, pixels / 80) };
    const [low, high] = domain.map(Math.log10);
    const steps = pixels / (high - low) > 190 ? [1, 2, 5] : [1];
    // Powers of ten are skipped where their labels would touch.
    const room = across ? 8 + 8 * d3.max([low, high], (power) => tick(10 ** Math.round(power)).length) : 1;
    const stride = Math.ceil((room * (high - low)) / pixels) || 1;
    const ticks = d3
      .range(Math.floor(low), high + 1, stride)
      .flatMap((power) => steps.map((step) => step * 10 ** power))
      .filter((value) => value >= domain[0] && value <= domain[1]);
    return { ...options, type: "log", ticks };
  }

  function lines(chart, width) {
    const labelled = chart.series.filter((series) => series.label).length > 4;
    const marks = chart.series.flatMap((series) => {
      const points = series.x.map((x, i) => [x ?? NaN, series.y[i] ?? NaN]);
      const line = { stroke: series.color, strokeWidth: 2.5, strokeDasharray: DASHES[series.style], clip: true };
      const dot = { fill: series.color, stroke: "var(--pst-color-background)", r: series.style === "points" && !labelled ? 6 : 3.5 };
      const side = series.label === "left" ? { dx: -9, textAnchor: "end" } : { dx: 9, textAnchor: "start" };
      const label = series.label ? [Plot.text(points.slice(0, 1), { text: () => series.name, fontSize: 11, ...side })] : [];
      if (series.style === "dots") return [Plot.dot(points, { fill: series.color, fillOpacity: 0.75, r: 2.5, clip: true })];
      if (series.style === "points") return [Plot.dot(points, { ...dot, clip: true }), ...label];
      return [Plot.line(points, line), ...label, ...(series.style === "marked" ? [Plot.dot(points, dot)] : [])];
    });
    const all = (name) => chart.series.flatMap((series) => series[name]);
    const height = labelled ? 460 : width < 500 ? 280 : 330;
    const y = scale(chart.y, all("y"), height * 1.4, false);
    const ticks = chart.y.log ? y.ticks : d3.ticks(...y.domain, y.ticks);
    const marginLeft = Math.max(48, 14 + 8 * d3.max(ticks, (value) => tick(value).length) || 0);
    return {
      options: { height, marginLeft, marginTop: 28, y, marks },
      x: scale(chart.x, all("x"), width - marginLeft - 22),
      key: chart.series.filter((series) => series.name && !series.label),
    };
  }

  function bars(chart, width) {
    const ends = [...chart.starts];
    const pieces = chart.parts.flatMap((part) =>
      part.values.map((value, i) => ({ row: chart.rows[i], from: ends[i], to: (ends[i] += value), part })),
    );
    const title = ({ part, from, to }) => `${part.name}: ${tick(to - from)}`;
    const fill = ({ part }) => part.color;
    // Names sit above their bars, which leaves a narrow screen its whole width.
    const caption = (row, i) => `${row}: ${chart.labels[i]}`;
    const marks = [
      Plot.barX(pieces, { y: "row", x1: "from", x2: "to", fill, title, insetTop: 20, insetBottom: 4 }),
      Plot.text(chart.rows, { y: (row) => row, text: caption, frameAnchor: "left", dx: 2, dy: -15, fontWeight: 600 }),
      Plot.ruleX(Object.values(chart.marks), { strokeDasharray: DASHES.dashed }),
    ];
    const y = { domain: chart.rows, axis: null, padding: 0 };
    return {
      options: { height: 46 + 50 * chart.rows.length, marginLeft: 10, marginTop: 4, y, marks },
      x: scale(chart.x, ends.map((end) => end * 1.05), width),
      key: [...(chart.parts.length > 1 ? chart.parts : []), ...Object.keys(chart.marks).map((name) => ({ name, style: "dashed" }))],
    };
  }

  function timeline(chart, width) {
    const spans = chart.parts.flatMap(({ spans, color }) => spans.map(([lane, from, to]) => ({ lane, from, to, color })));
    const wide = ({ from, to }) => (to - from) * width > 4 * chart.x.limits[1];
    const bar = { y: ({ lane }) => chart.rows[lane], x1: "from", x2: "to", fill: "color" };
    // A gap parts neighbours, but would hide a sliver.
    const marks = [
      Plot.barX(spans.filter(wide), { ...bar, insetRight: 1 }),
      Plot.barX(spans.filter((s) => !wide(s)), { ...bar, insetRight: -1 }),
    ];
    const y = { domain: chart.rows, label: null, tickSize: 0, padding: 0.25 };
    return {
      options: { height: 50 + 28 * chart.rows.length, marginLeft: 112, marginTop: 4, y, marks },
      x: scale(chart.x, [], width - 112),
      key: chart.parts,
    };
  }

  function legend(entries) {
    const list = Object.assign(document.createElement("ul"), { className: "maia-legend" });
    for (const { name, color, style } of entries) {
      const swatch = Object.assign(document.createElement("span"), { className: `maia-swatch ${style ?? "bar"}` });
      swatch.style.color = color;
      list.appendChild(document.createElement("li")).append(swatch, name);
    }
    return list;
  }

  window.maiaChart = (chart, width, description) => {
    const { options, x, key } = { lines, bars, timeline }[chart.kind](chart, width);
    const svg = Plot.plot({
      ...options,
      width,
      marginBottom: 42,
      marginRight: 24,
      x: { ...x, labelAnchor: "center", labelOffset: 38 },
      color: { type: "identity" },
      style: { fontSize: "13px", background: "transparent", fontFamily: "inherit" },
      ariaLabel: description,
    });
    svg.setAttribute("role", "img");
    return [svg, legend(key)];
  };
})();
