// Lays out the findings. Users' text enters the page through text nodes only.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const ORDERS = {
  "Worst first": (item) => item.rank,
  "Largest group": (item) => -item.group.count,
  "Largest gap": (item) => -(item.gap ?? Number.MAX_VALUE),
  "Smallest change": (item) => item.relativeSize,
  "Largest radius": (item) => -Number(item.radius ?? -1),
  "Seed order": (item) => item.seed,
};
const FIRST_PAGE = 6;
const PAGE = 24;
const BRIGHTER = [255, 150, 80];
const DARKER = [90, 160, 255];

function make(name, properties, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const thousands = (number) => number.toLocaleString("en");
const digits = (value) => String(Number(value.toPrecision(3)));
// A probability is never rounded up to certainty.
const percent = (share) => (share > 0.99 ? ">99%" : `${Math.round(share * 100)}%`);

async function pixels(image) {
  await image.decode();
  const size = { width: image.naturalWidth, height: image.naturalHeight };
  const context = make("canvas", size).getContext("2d");
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, size.width, size.height);
}

// `before` is the seed, or null if `after` is a difference already, with no change at mid grey.
async function drawDifference(canvas, before, after) {
  const [old, now] = await Promise.all([before && pixels(before), pixels(after)]);
  const changes = new Int16Array(now.width * now.height);
  let most = 1;
  for (let i = 0; i < changes.length; i++) {
    for (let at = 4 * i; at < 4 * i + 3; at++) {
      const change = now.data[at] - (old ? old.data[at] : 128);
      if (Math.abs(change) > Math.abs(changes[i])) changes[i] = change;
    }
    most = Math.max(most, Math.abs(changes[i]));
  }
  changes.forEach((change, i) => {
    now.data.set([...(change > 0 ? BRIGHTER : DARKER), (255 * Math.abs(change)) / most], 4 * i);
  });
  Object.assign(canvas, { width: now.width, height: now.height });
  canvas.getContext("2d").putImageData(now, 0, 0);
}

function pictures(item) {
  if (!item.pictures) return make("p", { className: "fine" }, `No picture here. See ${item.file}`);
  const [seed, input, difference] = item.pictures.map((number) =>
    make("img", { src: data.pictures[number], alt: `Cannot show ${item.file}` }),
  );
  const views = { seed };
  if (item.group.constraint) {
    Object.assign(views, { input, difference: make("canvas", {}) });
    const drawn = drawDifference(views.difference, difference ? null : seed, difference ?? input);
    drawn.catch(() => views.difference.remove());
  }
  const figures = Object.entries(views).map(([caption, view]) =>
    make("figure", {}, view, make("figcaption", {}, caption)),
  );
  return make("div", { className: data.crisp ? "pictures crisp" : "pictures" }, figures);
}

function features(item) {
  const rows = item.features.map(([name, values]) =>
    make(
      "tr",
      {},
      make("td", {}, name),
      make("td", { className: "figure" }, values.replace("->", "→")),
    ),
  );
  return make("table", { className: "features" }, make("tbody", {}, rows));
}

// Long names may break after an underscore, and are otherwise kept whole.
const breakable = (name) => name.split(/(?<=_)/).flatMap((part) => [part, make("wbr", {})]);

function answers(item) {
  const rows = item.answers.map(([before, label, confidence, wrong, proved, margin], model) => ({
    Model: breakable(data.models[model]),
    "On the seed": !data.discrete && item.group.constraint ? before : null,
    Says: [
      make("b", {}, breakable(label)),
      " ",
      wrong ? make("span", { className: "wrong" }, "wrong") : "",
    ],
    "Conf.": confidence === null ? null : percent(confidence),
    Radius: proved,
    Margin: margin,
  }));
  const columns = Object.keys(rows[0]).filter((name) => rows.some((row) => row[name] !== null));
  const cells = (cell, content) =>
    columns.map((name, n) =>
      make(cell, { className: n > 1 ? "figure" : "" }, content(name) ?? "–"),
    );
  const body = rows.map((row, model) =>
    make(
      "tr",
      { className: model === item.group.apart ? "apart" : "" },
      cells("td", (name) => row[name]),
    ),
  );
  const header = make(
    "thead",
    {},
    make(
      "tr",
      {},
      cells("th", (name) => name),
    ),
  );
  return make("div", { className: "scroll" }, make("table", {}, header, make("tbody", {}, body)));
}

function facts(item) {
  const changed = item.group.constraint;
  const [[before]] = item.answers;
  const measures = [item.gap === null ? "no answer" : `gap ${digits(item.gap)}`];
  if (item.truth !== null)
    measures.push(`true ${data.discrete ? "label" : "value"} ${item.truth}`);
  if (changed && data.discrete && before !== item.truth) measures.push(`${before} on the seed`);
  const proof =
    item.radius === null
      ? make("a", { href: "#radii" }, "not certified")
      : `holds within ${item.radius}${item.tiny ? ", under one grey level" : ""}`;
  const lines = [changed ? `${item.origin}, ${item.change}` : item.origin, measures.join(" · ")];
  if (changed) lines.push(proof);
  return make(
    "div",
    { className: "fine" },
    lines.map((line) => make("div", {}, line)),
  );
}

function card(item, openGroup) {
  const { constraint, title, count } = item.group;
  const more = openGroup && count > 1;
  return make(
    "article",
    { className: "card finding" },
    make("h3", {}, title),
    constraint && make("code", { className: "muted" }, constraint),
    item.features ? features(item) : data.pictures && pictures(item),
    answers(item),
    facts(item),
    make(
      "footer",
      {},
      make("code", { className: "muted" }, item.file),
      more && make("button", { onclick: openGroup }, `${thousands(count - 1)} more like it`),
    ),
  );
}

// Its value is "" for any, or else the position in `options`.
function choice(label, any, options) {
  const entries = options.map((text, number) => new Option(text, number));
  return make("select", { ariaLabel: label }, any && new Option(any, ""), entries);
}

// Sizes are in each constraint's own unit, so they are compared as shares of its largest.
function link(groups, items) {
  const largest = new Map();
  for (const item of items) {
    item.group = groups[item.group];
    largest.set(
      item.group.constraint,
      Math.max(largest.get(item.group.constraint) ?? 0, item.size),
    );
  }
  for (const item of items)
    item.relativeSize = item.size / (largest.get(item.group.constraint) || 1);
  items.sort((a, b) => a.rank - b.rank);
}

function controls(groups, items) {
  const distinct = (values) =>
    [...new Set(values)].sort(new Intl.Collator("en", { numeric: true }).compare);
  const constraints = distinct(groups.map((group) => group.constraint));
  const labels = !data.discrete ? [] : distinct(items.flatMap((i) => i.answers.map((a) => a[1])));
  const role = data.models.length > 2 ? "odd one out" : "model that moved";
  const inputs = {
    constraint: choice("Constraint", "Any constraint", constraints),
    model: choice("Model", `Any ${role}`, data.models),
    label: choice("Label", "Any label", labels),
    search: make("input", { type: "search", placeholder: "Seed or file", ariaLabel: "Search" }),
    order: choice("Order", null, Object.keys(ORDERS)),
    grouped: make("input", { type: "checkbox", checked: true }),
  };
  const { grouped, ...others } = inputs;
  inputs.constraint.hidden = constraints.length < 2;
  inputs.model.hidden = groups.every((group) => group.apart === null);
  inputs.label.hidden = labels.length < 2;
  const allows = (input, test) => input.value === "" || test(input.value);
  return {
    element: make(
      "div",
      { className: "controls" },
      Object.values(others),
      make("label", {}, grouped, "One per group"),
    ),
    grouped: () => grouped.checked,
    order: () => Object.values(ORDERS)[inputs.order.value],
    matches: (item) =>
      allows(inputs.constraint, (n) => item.group.constraint === constraints[n]) &&
      allows(inputs.model, (n) => item.group.apart === Number(n)) &&
      allows(inputs.label, (n) => item.answers.some((answer) => answer[1] === labels[n])) &&
      allows(inputs.search, (text) =>
        `${item.origin} ${item.file}`.toLowerCase().includes(text.trim().toLowerCase()),
      ),
  };
}

function gallery(section, { groups, items }) {
  link(groups, items);
  const filter = controls(groups, items);
  const status = make("p", { className: "status", role: "status" });
  const cards = make("div", { className: "grid cards" });
  cards.classList.toggle(
    "wide",
    data.crisp === false || data.models.some((name) => name.length > 12),
  );
  const more = make("button", { className: "more", onclick: () => extend(PAGE) }, "Show more");
  let chosen = [];
  let opened = null;
  const byGroup = () => filter.grouped() && !opened;

  function refresh(length = FIRST_PAGE) {
    const key = filter.order();
    chosen = items.filter((item) => (opened ? item.group === opened.group : filter.matches(item)));
    chosen.sort((a, b) => key(a) - key(b));
    const seen = new Set();
    if (byGroup()) chosen = chosen.filter(({ group }) => !seen.has(group) && seen.add(group));
    cards.replaceChildren();
    extend(length);
  }

  function extend(length) {
    const next = chosen.slice(cards.children.length, cards.children.length + length);
    cards.append(...next.map((item) => card(item, byGroup() && (() => open(item.group)))));
    more.hidden = cards.children.length === chosen.length;
    let text = `${thousands(cards.children.length)} of ${thousands(chosen.length)}`;
    if (byGroup()) text += chosen.length === 1 ? " group" : " groups";
    if (opened)
      text +=
        chosen.length < opened.group.count ? ` listed, of ${thousands(opened.group.count)}` : "";
    status.replaceChildren(chosen.length ? `Showing ${text}` : "Nothing matches.");
    if (opened) status.prepend(make("button", { onclick: close }, "← All groups"));
  }

  function open(group) {
    opened = { group, length: cards.children.length, top: window.scrollY };
    refresh(PAGE);
    section.scrollIntoView();
    status.firstChild.focus();
  }

  function close() {
    const { length, top } = opened;
    opened = null;
    refresh(length);
    window.scrollTo({ top });
  }

  filter.element.addEventListener("input", (event) => {
    if (event.target.ariaLabel !== "Order") opened = null;
    refresh();
  });
  section.querySelector(".gallery").append(filter.element, status, cards, more);
  refresh();
}

for (const name of ["findings", "naturals"]) {
  const section = document.getElementById(name);
  if (section) gallery(section, data[name]);
}
