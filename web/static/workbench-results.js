// Draws a view of maialab.course.workbench: its tables and charts, and each side's command and notes.
(() => {
  const { element } = maia;
  const heading = (text) => element("p", { className: "maia-heading", role: "heading", ariaLevel: "2" }, text);

  // A line must not break after an option's dashes.
  const words = (text) => text.split(/( )/).map((word) => (word.startsWith("-") ? element("span", {}, word) : word));

  function cell({ text, aside, share }, column) {
    const mark = text.endsWith("†") ? { className: "assumed", title: "Rests on assumed figures" } : {};
    const node = column ? element("td") : element("th", { scope: "row" });
    node.append(element("span", mark, text));
    if (aside) node.append(" ", element("small", {}, aside));
    if (share !== null) node.append(element("meter", { value: share, ariaHidden: "true" }));
    return node;
  }

  function section({ title, header, rows, chart, description }, width) {
    const titles = header.map((text) => (text ? element("th", { scope: "col" }, text) : element("td")));
    const head = element("thead", {}, element("tr", {}, ...titles));
    const body = element("tbody", {}, ...rows.map((row) => element("tr", {}, ...row.map(cell))));
    return [
      heading(title),
      ...(chart ? maia.chart(chart, width, `${title}. ${description}`) : []),
      ...(rows.length ? [element("table", { ariaLabel: title }, head, body)] : []),
    ];
  }

  // A button that copies a node's text. Where the browser forbids that, it selects the text.
  function copier(label, text, node) {
    const said = element("span", { ariaLive: "polite" });
    const onclick = async () => {
      try {
        await navigator.clipboard.writeText(text());
        said.textContent = " Copied.";
      } catch {
        getSelection().selectAllChildren(node);
        said.textContent = node.href ? " The browser forbids that. Copy the link's address." : " Selected. Copy it from the keyboard.";
      }
    };
    return [element("button", { type: "button", onclick, onblur: () => said.replaceChildren() }, label), said];
  }

  // What can take the focus is made once, so that a new view does not take it away.
  function sidePanel({ letter }) {
    const [title, conditions, notes] = [heading(""), element("p"), element("ul")];
    const command = element("code", { className: "maia-command" });
    const copy = copier(`Copy command ${letter.toUpperCase()}`, () => command.textContent, command);
    const node = element("div", { className: "maia-side" }, title, conditions, command, element("p", {}, ...copy), notes);
    const show = (side) => {
      node.hidden = !side.command;
      title.textContent = side.title;
      conditions.textContent = side.conditions;
      if (command.textContent !== side.command) command.replaceChildren(...words(side.command));
      notes.replaceChildren(...side.notes.map((note) => element("li", {}, ...note.split("`").map((text, i) => (i % 2 ? element("code", {}, text) : text)))));
    };
    return { node, show };
  }

  class WorkbenchResults {
    constructor(view) {
      this.problems = element("div", { className: "maia-problems", ariaLive: "polite" });
      this.sections = element("div");
      this.panels = view.sides.map(sidePanel);
      this.link = element("a", {}, "Link to this setting");
      this.linkNote = element("span");
      const copy = copier("Copy link", () => this.link.href, this.link);
      this.node = element(
        "div",
        { className: "maia-results" },
        this.problems,
        this.sections,
        element("p", { className: "maia-share" }, this.link, " ", ...copy, " ", this.linkNote),
        element("div", { className: "maia-sides" }, ...this.panels.map(({ node }) => node)),
      );
      new ResizeObserver(() => this.view && this.node.clientWidth !== this.width && this.show(this.view)).observe(this.node);
    }

    show(view) {
      this.view = view;
      this.width = this.node.clientWidth;
      const problems = view.sides.filter(({ problem }) => problem).map(({ title, problem }) => element("p", {}, element("b", {}, `${title}. `), problem));
      if (problems.map((p) => p.textContent).join("") !== this.problems.textContent) this.problems.replaceChildren(...problems);
      const [first = [], ...rest] = view.sections.map((each) => section(each, this.width || 640));
      const cautions = view.cautions.map((text) => element("p", { className: "maia-caution" }, text));
      this.sections.replaceChildren(...first, ...cautions, ...rest.flat());
      this.panels.forEach(({ show }, i) => show(view.sides[i]));
      this.link.href = `#${view.link}`;
      this.linkNote.textContent = view.link_note;
    }
  }

  maia.WorkbenchResults = WorkbenchResults;
})();
