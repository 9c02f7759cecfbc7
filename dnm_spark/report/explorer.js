// The report's map. Users' text reaches the page only through textContent and Bokeh's plain text.
(async () => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("data").textContent);
  const { rows, cols, hex, layers } = data;
  const spacing = hex ? Math.sqrt(3) / 2 : 1;
  const MOST_HEXAGONS = 20000; // more than this are too small to tell from bricks
  const xOf = (neuron) => (neuron % cols) + (hex ? (Math.floor(neuron / cols) % 2) / 2 : 0);
  const yOf = (neuron) => -Math.floor(neuron / cols) * spacing;
  const add = (parent, tag, text = "") =>
    parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));

  function unzip(text) {
    const raw = atob(text);
    const bytes = new Uint8Array(raw.length);
    for (let i = 0; i < raw.length; i++) bytes[i] = raw.charCodeAt(i);
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
  }

  // The reverse of layers._packed.
  const codesOf = (layer) =>
    (layer.unpacked ??= unzip(layer.codes).arrayBuffer().then((buffer) => {
      const bytes = new Uint8Array(buffer), n = rows * cols, codes = new Int32Array(n);
      for (let i = 0, code = 0; i < n; i++) {
        const folded = bytes[i] | (bytes[n + i] << 8) | (bytes[2 * n + i] << 16) | (bytes[3 * n + i] << 24);
        codes[i] = code += (folded >>> 1) ^ -(folded & 1);
      }
      return codes;
    }));

  let examples;
  const examplesByNeuron = () =>
    (examples ??= unzip(data.ids).json().then(([gaps, ...ids]) => {
      const places = new Int32Array(rows * cols).fill(-1);
      let neuron = 0;
      gaps.forEach((gap, i) => (places[(neuron += gap)] = i));
      return (at) => (places[at] >= 0 ? [...new Set(ids.map((column) => column[places[at]]))] : []);
    }));

  const box = { left: -0.5, width: cols + (hex ? 0.5 : 0), height: rows * spacing };
  const cell = Math.min((byId("map").clientWidth - 130) / box.width, 660 / box.height);
  const plot = Bokeh.Plotting.figure({
    frame_width: Math.max(Math.round(cell * box.width), 60),
    frame_height: Math.max(Math.round(cell * box.height), 60),
    x_range: [box.left, box.left + box.width],
    y_range: [spacing / 2 - box.height, spacing / 2],
    tools: "pan,wheel_zoom,reset,save",
    active_scroll: "wheel_zoom",
    x_axis_type: null,
    y_axis_type: null,
    outline_line_color: "#d0d7de",
  });
  plot.toolbar.logo = null;
  const mapper = new Bokeh.LinearColorMapper({ palette: data.palettes.magma, nan_color: "white" });
  const source = (columns) => new Bokeh.ColumnDataSource({ data: columns });
  const field = (name) => ({ field: name });
  const pixels = source({ image: [] });
  const hexagons = source({ q: [], r: [], value: [] });
  const ring = source({ x: [], y: [] });
  const image = plot.image({
    image: field("image"), x: box.left, y: spacing / 2, dw: box.width, dh: box.height,
    origin: "top_left", anchor: "top_left", color_mapper: mapper, source: pixels,
  });
  const colour = { field: "value", transform: mapper };
  plot.hex_tile({
    q: field("q"), r: field("r"), size: 1 / Math.sqrt(3),
    fill_color: colour, line_color: colour, line_width: 0.5, source: hexagons,
  });
  const named = data.clusters.slice(0, 40);
  const names = plot.text({
    x: named.map((cluster) => xOf(cluster.middle)),
    y: named.map((cluster) => yOf(cluster.middle)),
    text: named.map((cluster) => String(cluster.label ?? cluster.number).slice(0, 24)),
    anchor: "center", text_font_size: "13px", text_font_style: "bold", text_color: "#1c2128",
    background_fill_color: "white", background_fill_alpha: 0.85, padding: [1, 4], border_radius: 4,
  });
  plot.scatter({
    x: field("x"), y: field("y"), size: 18, fill_alpha: 0, line_color: "#00b8d9", line_width: 3, source: ring,
  });
  const bar = new Bokeh.ColorBar({ color_mapper: mapper, width: 12 });
  plot.add_layout(bar, "right");

  let values;
  function drawHexagons() {
    const { x_range: x, y_range: y } = plot;
    const [top, bottom] = [Math.max(Math.floor(-y.end / spacing), 0), Math.min(1 - y.start / spacing, rows)];
    const [left, right] = [Math.max(Math.floor(x.start) - 1, 0), Math.min(x.end + 1, cols)];
    const tiles = { q: [], r: [], value: [] };
    image.visible = (bottom - top) * (right - left) > MOST_HEXAGONS;
    for (let row = top; row < bottom && !image.visible; row++) {
      for (let col = left; col < right; col++) {
        tiles.q.push(col - (row >> 1));
        tiles.r.push(row);
        tiles.value.push(values[row * cols + col]);
      }
    }
    hexagons.data = tiles;
  }

  async function show(layer) {
    const codes = await codesOf(layer), palette = data.palettes[layer.palette];
    const categories = layer.palette === "categories", counts = layer.palette === "counts";
    const levels = layer.levels.map((level, i) => (categories ? i % palette.length : counts ? level || NaN : level));
    values = new Float32Array(codes.length);
    for (let i = 0; i < codes.length; i++) values[i] = codes[i] < 0 ? NaN : levels[codes[i]];
    const [low, high] = categories ? [-0.5, palette.length - 0.5] : layer.range;
    mapper.setv({ palette, low, high });
    bar.visible = !categories;

    let cells = values;
    const width = hex ? 2 * cols + 1 : cols;
    if (hex) {
      cells = new Float32Array(rows * width).fill(NaN);
      values.forEach((value, i) => {
        const at = Math.floor(i / cols) * width + 2 * xOf(i);
        cells[at] = cells[at + 1] = value;
      });
      drawHexagons();
    }
    pixels.data = { image: [Bokeh.require("core/util/ndarray").ndarray(cells, { dtype: "float32", shape: [rows, width] })] };
    byId("legend").replaceChildren();
    for (const [i, name] of categories ? layer.levels.slice(0, palette.length).entries() : []) {
      const entry = add(byId("legend"), "span");
      add(entry, "i").style.background = palette[i];
      entry.append(name);
    }
    document.body.dataset.layer = layer.name;
  }

  async function describe(neuron) {
    const [idsAt, ...codes] = await Promise.all([examplesByNeuron(), ...layers.map(codesOf)]);
    const here = layers.map((layer, i) => layer.levels[codes[i][neuron]]);
    const at = (key) => here[layers.findIndex((layer) => layer.key === key)];
    const number = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 4 });
    const lines = [["Rows", at("hits").toLocaleString("en")], ["Cluster", at("cluster")]];
    const classes = ["label", "second_label"].filter((key) => at(key) !== undefined);
    lines.push(["Classes", classes.map((key) => `${at(key)} (${at(key + "_hits")})`).join(", ")]);
    const nearby = [1, -1, cols, -cols, 2, -2].flatMap((step) => idsAt(neuron + step)).slice(0, 2);
    lines.push(idsAt(neuron).length ? ["Example ids", idsAt(neuron).join(", ")] : ["Ids nearby", nearby.join(", ")]);
    layers.forEach((layer, i) => {
      if (["umatrix", "outlier", "plane"].includes(layer.key)) lines.push([layer.name, number(here[i])]);
    });
    byId("place").textContent = `Neuron ${neuron}: row ${Math.floor(neuron / cols)}, column ${neuron % cols}`;
    byId("neuron").replaceChildren();
    for (const [name, words] of lines.filter(([, words]) => words)) {
      const line = add(byId("neuron"), "tr");
      add(line, "th", name);
      add(line, "td", words);
    }
  }

  function pointed({ x, y }) {
    const above = Math.floor(-y / spacing);
    const [[row, col]] = [above, above + 1]
      .map((row) => {
        const shift = hex ? (row & 1) / 2 : 0, col = Math.round(x - shift);
        return [row, col, Math.hypot(x - shift - col, y + row * spacing)];
      })
      .sort((a, b) => a[2] - b[2]);
    if (row >= 0 && row < rows && col >= 0 && col < cols) describe(row * cols + col);
  }

  plot.js_event_callbacks = {
    mousemove: [{ execute: pointed }],
    rangesupdate: [{ execute: () => hex && drawHexagons() }],
  };
  for (const [i, layer] of layers.entries()) if (layer.name) add(byId("layer"), "option", layer.name).value = i;
  byId("layer").onchange = (event) => show(layers[event.target.value]);
  byId("names").onchange = (event) => (names.visible = event.target.checked);
  for (const line of document.querySelectorAll("tr[data-neuron]")) {
    line.onclick = () => {
      const neuron = Number(line.dataset.neuron);
      ring.data = { x: [xOf(neuron)], y: [yOf(neuron)] };
      describe(neuron);
      byId("controls").scrollIntoView({ block: "nearest" });
    };
  }
  await show(layers[0]);
  await Bokeh.Plotting.show(plot, byId("map"));
  document.body.dataset.ready = "yes";
  describe(data.clusters[0].middle);
})();
