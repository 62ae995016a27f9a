// <maia-explorer>: controls and a chart. It shows the default view at once, and then asks a worker for others.
(() => {
  const { src, dataset } = document.currentScript;

  // One Python serves all of a page's explorers.
  const python = {
    worker: null,
    waiting: new Map(),
    lastId: 0,

    ask(request) {
      this.worker ??= this.start();
      return new Promise((resolve, reject) => {
        this.waiting.set(++this.lastId, { resolve, reject });
        this.worker.postMessage({ id: this.lastId, archives: [dataset.numpy, dataset.package], request });
      });
    },

    start() {
      const worker = new Worker(new URL("worker.js", src), { type: "module" });
      worker.onerror = (event) => this.stop(event.message || "its files could not be loaded");
      worker.onmessage = ({ data: { id, view, error, fatal } }) => {
        if (fatal) return this.stop(error);
        const { resolve, reject } = this.waiting.get(id);
        this.waiting.delete(id);
        return error ? reject(new Error(error)) : resolve(view);
      };
      return worker;
    },

    // The next request starts a new worker.
    stop(reason) {
      this.worker?.terminate();
      this.worker = null;
      for (const { reject } of this.waiting.values()) reject(new Error(`Python could not start: ${reason}`));
      this.waiting.clear();
    },
  };

  function element(tag, properties = {}, ...children) {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children);
    return node;
  }

  // Returns the control's row, its input, and a function that reads its position.
  function control({ kind, name, label, texts, position }) {
    const row = (...parts) => element("label", { className: `maia-${kind}` }, element("span", {}, label), ...parts);
    // Without this, a browser that restores a form would leave the controls and the chart disagreeing.
    const shared = { name, autocomplete: "off" };
    if (kind === "toggle") {
      const input = element("input", { ...shared, type: "checkbox", checked: position === 1 });
      return { row: row(input), input, position: () => Number(input.checked) };
    }
    if (kind === "choice") {
      const input = element("select", shared, ...texts.map((text) => element("option", {}, text)));
      input.selectedIndex = position;
      return { row: row(input), input, position: () => input.selectedIndex };
    }
    const input = element("input", { ...shared, type: "range", min: 0, max: texts.length - 1, value: position });
    const shown = element("b");
    const describe = () => (shown.textContent = input.ariaValueText = texts[input.valueAsNumber]);
    input.ariaLabel = label;
    input.addEventListener("input", describe);
    describe();
    return { row: row(shown, input), input, position: () => input.valueAsNumber };
  }

  // A link gives each control as “explorer.control=text”, so that it outlives a change to a slider's steps.
  const key = (explorer, control) => `${explorer.name}.${control.name}`;
  const spellings = ({ kind, texts }) => (kind === "toggle" ? ["off", "on"] : texts);

  // Moves the controls to where the page's address puts them. Returns the labels of those that cannot go there.
  function follow(explorer) {
    const given = new URLSearchParams(location.search);
    const unknown = [];
    for (const control of explorer.controls.filter((control) => given.has(key(explorer, control)))) {
      const position = spellings(control).indexOf(given.get(key(explorer, control)));
      if (position < 0) unknown.push(control.label);
      else control.position = position;
    }
    return unknown;
  }

  function address(explorer, positions) {
    const settings = explorer.controls.map((control, i) => [key(explorer, control), spellings(control)[positions[i]]]);
    return `?${new URLSearchParams(settings)}#explorer-${explorer.name}`;
  }

  class Explorer extends HTMLElement {
    connectedCallback() {
      if (this.definition) return;
      this.definition = JSON.parse(this.querySelector("script").textContent);
      // A page opened as a file can only show the default view, so its controls must stay there.
      const unknown = location.protocol === "file:" ? [] : follow(this.definition);
      this.controls = this.definition.controls.map(control);
      this.chart = element("div", { className: "maia-chart" });
      this.readout = element("div", { className: "maia-readout" });
      this.note = element("p", { className: "maia-note" });
      this.status = element("p", { className: "maia-status", role: "status" });
      const panel = element("div", { className: "maia-controls" }, ...this.controls.map(({ row }) => row));
      this.replaceChildren(panel, this.chart, this.readout, this.note, this.status);
      this.show(this.definition.view);
      new ResizeObserver(() => this.chart.clientWidth !== this.drawnWidth && this.show(this.view)).observe(this);

      if (location.protocol === "file:") {
        for (const { input } of this.controls) input.disabled = true;
        this.setState("failed", "Browsers do not run Python in a page opened as a file. Serve the book with “make read”.");
        return;
      }
      const link = element("a", {}, "Link to these settings");
      const relink = () => (link.href = address(this.definition, this.positions()));
      const ignored = unknown.length ? ` The link that you followed has an unknown value for: ${unknown.join(", ")}.` : "";
      this.append(element("p", { className: "maia-link" }, link, ignored));
      relink();
      this.addEventListener("input", relink);
      this.addEventListener("input", () => this.update());
      this.update();
    }

    positions() {
      return this.controls.map(({ position }) => position());
    }

    // At most one request is out at a time, so a drag never builds up a queue.
    async update() {
      if (this.asking) return;
      this.asking = true;
      if (this.started) this.dataset.state = "busy";
      else this.setState("loading", "Starting Python in your browser. The chart will follow in a few seconds.");
      try {
        let positions;
        do {
          positions = this.positions();
          this.show(await python.ask({ name: this.definition.name, positions }));
        } while (String(positions) !== String(this.positions()));
        this.started = true;
        this.setState("ready", "Live: computed by maialab, in your browser.");
      } catch (error) {
        this.started = false;
        const retry = element("button", { type: "button", onclick: () => this.update() }, "Try again");
        this.setState("failed", `${error.message}. The chart does not follow the controls. `, retry);
      } finally {
        this.asking = false;
      }
    }

    setState(state, ...message) {
      this.dataset.state = state;
      this.status.replaceChildren(...message);
    }

    show(view) {
      this.view = view;
      this.drawnWidth = this.chart.clientWidth;
      this.chart.replaceChildren(...maiaChart(view.chart, this.drawnWidth || 640, this.definition.description));
      const result = ([name, text]) => element("div", {}, element("span", {}, name), element("b", {}, text));
      this.readout.replaceChildren(...view.readout.map(result));
      this.note.textContent = view.note;
    }
  }

  // If the plotting library did not load, the still figure stays.
  if (window.Plot && window.d3 && window.maiaChart) customElements.define("maia-explorer", Explorer);
})();
