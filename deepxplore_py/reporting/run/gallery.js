// Filters, sorts and groups the cards. A view has a value for some FACETS, and `search`, `order`,
// `all` (not one per group) and `shown`. `group` or `file` is what is opened, and `listed` is what
// `shown` was before that.
const MODEL_ROLE =
  data.models.length > 2 ? "Odd one out" : data.discrete ? "Changed its answer" : "Moved further";
const FACETS = {
  constraint: "Constraint",
  direction: "Direction",
  feature: "Feature",
  answer: "Answer on the seed",
  truth: "True label",
  model: MODEL_ROLE,
};
const ORDERS = {
  "": ["Worst first", (item) => item.rank],
  group: ["Largest group", (item) => -item.group.count],
  gap: ["Largest gap", (item) => -(item.gap ?? Number.MAX_VALUE)],
  size: ["Smallest change", (item) => item.relativeSize],
  radius: ["Largest radius", (item) => -(item.radius ?? -1)],
  seed: ["Seed order", (item) => item.seed],
};
const FIRST_PAGE = 6;
const PAGE = 24;

// Sizes are in each constraint's own unit, so they are compared as shares of its largest.
function linked({ groups, items }) {
  const largest = new Map();
  for (const item of items) {
    item.group = Object.assign(groups[item.group], { id: String(item.group + 1) });
    const { constraint } = item.group;
    item.facets.constraint = constraint ? [constraint] : [];
    largest.set(constraint, Math.max(largest.get(constraint) ?? 0, item.size));
  }
  for (const item of items)
    item.relativeSize = item.size / (largest.get(item.group.constraint) || 1);
  return items.sort((a, b) => a.rank - b.rank);
}

// A number is one seed. Other text is looked for in the names.
function searcher(text = "") {
  const sought = text.trim().toLowerCase();
  const seed = sought.match(/^(?:seed\s*)?(\d+)$/)?.[1];
  const holds = (name) => seed === undefined && name.toLowerCase().includes(sought);
  const names = (item) => [item.origin, item.file, item.change, item.group.title];
  return {
    marks: (name) => sought !== "" && holds(name),
    finds: (item) =>
      item.seed === Number(seed) || [...names(item), ...(item.facets.feature ?? [])].some(holds),
  };
}

const has = (item, facet, value) => item.facets[facet]?.includes(value) ?? false;

function choose(items, view) {
  const { finds } = searcher(view.search);
  const fits = (item) =>
    Object.keys(FACETS).every((facet) => !view[facet] || has(item, facet, view[facet]));
  const [, key] = Object.hasOwn(ORDERS, view.order) ? ORDERS[view.order] : ORDERS[""];
  return items
    .filter((item) => (view.file ? item.file === view.file : fits(item) && finds(item)))
    .filter((item) => !view.group || item.group.id === view.group)
    .sort((a, b) => key(a) - key(b));
}

// Only those that can make a difference are shown.
function controls(items) {
  const select = (name, ariaLabel, options, hidden) =>
    make("select", { name, ariaLabel, hidden, autocomplete: "off" }, options);
  const filters = Object.entries(FACETS).map(([facet, label]) => {
    const values = [...new Set(items.flatMap((item) => item.facets[facet] ?? []))];
    values.sort(new Intl.Collator("en", { numeric: true }).compare);
    const idle = values.every((value) => items.every((item) => has(item, facet, value)));
    const options = values.map((value) => new Option(value, value));
    return select(facet, label, [new Option(`${label}: any`, ""), ...options], idle);
  });
  const orders = Object.entries(ORDERS)
    .filter(([name, [, key]]) => !name || new Set(items.map(key)).size > 1)
    .map(([name, [label]]) => new Option(label, name));
  const placeholder = items.some((item) => item.features) ? "Seed or feature" : "Seed or text";
  const input = (properties) => make("input", { autocomplete: "off", ...properties });
  return make(
    "div",
    { className: "controls", hidden: items.length < 2 },
    filters,
    input({ name: "search", type: "search", placeholder, ariaLabel: "Search" }),
    select("order", "Order", orders, orders.length < 2),
    make("label", {}, input({ name: "all", type: "checkbox" }), "One per group"),
  );
}

class Gallery {
  constructor(section) {
    this.section = section;
    this.items = linked(data[section.id]);
    this.controls = controls(this.items);
    this.back = make("button", { onclick: () => this.close() }, "← All groups");
    this.count = make("span", { role: "status" });
    this.cards = cardGrid([]);
    this.more = make("button", { className: "more", onclick: () => this.extend() }, "Show more");
    const status = make("p", { className: "status" }, this.back, this.count);
    section.querySelector(".gallery").append(this.controls, status, this.cards, this.more);
    this.controls.addEventListener("input", ({ target }) => this.filter(target));
    address.listeners.push(() => this.show());
    this.show();
  }

  get opened() {
    return this.view.group || this.view.file;
  }

  set(changes, options) {
    address.go(address.link(this.section.id, { ...this.view, ...changes }), options);
  }

  filter({ name, value, checked }) {
    const changes = { [name]: name === "all" ? !checked && "1" : value, shown: "", file: "" };
    if (name !== "order") Object.assign(changes, { group: "", listed: "" });
    // A word that is being typed is one step of the history.
    this.set(changes, { replace: name === "search" && Boolean(this.view.search && value) });
  }

  open(group) {
    this.set({ group: group.id, listed: this.view.shown, shown: "" });
    this.section.scrollIntoView();
    this.back.focus({ preventScroll: true });
  }

  close() {
    this.set({ group: "", file: "", shown: this.view.listed, listed: "" });
  }

  extend() {
    const before = this.cards.children.length;
    this.set({ shown: before + PAGE }, { replace: true });
    this.cards.children[before].focus({ preventScroll: true });
  }

  show() {
    const [before, view] = [this.view, address.read(this.section.id)];
    if (JSON.stringify(before) === JSON.stringify(view)) return;
    this.view = view;
    for (const input of this.controls.querySelectorAll("[name]")) {
      if (input.name === "all") input.checked = !view.all;
      else if (input.value !== (view[input.name] ?? "")) input.value = view[input.name] ?? "";
    }
    const chosen = choose(this.items, view);
    const groups = Map.groupBy(chosen, (item) => item.group);
    const byGroup = !view.all && !this.opened;
    const listed = byGroup ? [...groups.values()].map(([first]) => first) : chosen;
    const shown = listed.slice(0, Number(view.shown) || (view.group ? PAGE : FIRST_PAGE));
    const { marks } = searcher(view.search);
    const isSought = (name) => name === view.feature || marks(name);
    const opener = ({ group }) => {
      const others = groups.get(group).length - 1;
      const text = `${thousands(others)} more like it`;
      return byGroup && others > 0 && make("button", { onclick: () => this.open(group) }, text);
    };
    this.cards.replaceChildren(...shown.map((i) => card(i, { action: opener(i), isSought })));
    this.more.hidden = shown.length === listed.length;
    this.back.hidden = !this.opened;
    const noun = byGroup ? (listed.length === 1 ? " group" : " groups") : "";
    this.count.textContent = listed.length
      ? `Showing ${thousands(shown.length)} of ${thousands(listed.length)}${noun}`
      : "Nothing on this page matches.";
    if ((before?.group || before?.file) && !this.opened) this.refocus(shown, before);
  }

  // The keyboard goes back to the card that was left, unless the reader is setting a filter.
  refocus(shown, left) {
    if (this.controls.contains(document.activeElement)) return;
    const at = shown.findIndex((item) => item.group.id === left.group || item.file === left.file);
    const card = this.cards.children[Math.max(at, 0)];
    (card?.querySelector("footer > button") ?? card)?.focus();
  }
}

{
  const examples = linked(data.examples).map((item) => card(item));
  document.querySelector("#examples .gallery")?.append(cardGrid(examples));
  const sections = document.querySelectorAll("#findings, #naturals");
  const galleries = [...sections].map((section) => new Gallery(section));
  window.addEventListener("keydown", ({ key, target }) => {
    if (key !== "Escape" || target.matches("input, select")) return;
    const opened = galleries.filter((gallery) => gallery.opened);
    (opened.find((gallery) => gallery.section.contains(target)) ?? opened[0])?.close();
  });
  // On a reload, or on the way back, the browser restores the place itself.
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") address.reveal();
}
