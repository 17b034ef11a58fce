// The view lives in the address, as #SECTION?SECTION.KEY=VALUE&..., so that it survives a reload,
// can be sent to someone, and follows Back and Forward.
const address = {
  listeners: [],

  parse(hash) {
    const [section, query] = hash.slice(1).split("?");
    return { section, query: new URLSearchParams(query) };
  },

  // The view of one section, as an object.
  read(section, hash = location.hash) {
    const own = [...this.parse(hash).query].filter(([key]) => key.startsWith(`${section}.`));
    return Object.fromEntries(own.map(([key, value]) => [key.slice(section.length + 1), value]));
  },

  // The address of this view of one section, in which the others keep theirs.
  link(section, view, hash = location.hash) {
    const others = [...this.parse(hash).query].filter(([key]) => !key.startsWith(`${section}.`));
    const own = Object.entries(view).filter(([, value]) => value);
    const query = new URLSearchParams([
      ...others,
      ...own.map(([key, value]) => [`${section}.${key}`, value]),
    ]);
    return `#${section}${query.size ? "?" : ""}${query}`;
  },

  go(hash, { replace = false } = {}) {
    history[replace || hash === location.hash ? "replaceState" : "pushState"](null, "", hash);
    this.changed();
  },

  changed() {
    for (const listener of this.listeners) listener();
  },

  reveal() {
    const section = document.getElementById(this.parse(location.hash).section);
    const heading = section?.querySelector("h2");
    section?.scrollIntoView();
    if (heading) Object.assign(heading, { tabIndex: -1 }).focus({ preventScroll: true });
  },
};

window.addEventListener("popstate", () => address.changed());

// A link within the page sets the view of the section that it names, and leaves the others alone.
document.addEventListener("click", (event) => {
  const hash = event.target.closest("a[href^='#']")?.getAttribute("href");
  if (!hash || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const { section, query } = address.parse(hash);
  address.go(address.link(section, address.read(section, query.size ? hash : location.hash)));
  address.reveal();
});
