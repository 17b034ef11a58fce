// What every page does. Users' text enters a page through text nodes only.
"use strict";

function make(name, properties, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

// A figure's button of the class "enlarge" shows it large. Previous and Next step through the
// figures of the nearest "album", or else through those beside it.
{
  const dialog = document.getElementById("enlarged");
  let album = [];
  let at = 0;

  const copy = (picture) => {
    const twin = picture.cloneNode();
    twin.getContext?.("2d").drawImage(picture, 0, 0);
    return twin;
  };

  const show = (position) => {
    at = (position + album.length) % album.length;
    const picture = copy(album[at].querySelector("img, canvas"));
    const caption = album[at].querySelector("figcaption")?.cloneNode(true);
    dialog.firstElementChild.replaceWith(make("figure", {}, picture, caption));
    dialog.querySelector("output").textContent = `${at + 1} of ${album.length}`;
    for (const button of dialog.querySelectorAll("[data-step]")) button.hidden = album.length < 2;
  };

  document.addEventListener("click", ({ target }) => {
    const figure = target.closest(".enlarge")?.closest("figure");
    if (!figure) return;
    const buttons = (figure.closest(".album") ?? figure.parentElement).querySelectorAll(".enlarge");
    album = [...buttons].map((button) => button.closest("figure"));
    show(album.indexOf(figure));
    dialog.showModal();
  });
  dialog.addEventListener("click", ({ target }) => {
    if (target.dataset.step) show(at + Number(target.dataset.step));
    else if (target === dialog || target.matches(".close")) dialog.close();
  });
  dialog.addEventListener("keydown", ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) show(at + step);
  });
  window.addEventListener("popstate", () => dialog.close());
}

// Escape closes one thing, the innermost. What is left for a page's own script reaches the window.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  const unfolded = event.target.closest("details[open]");
  if (unfolded) {
    unfolded.open = false;
    unfolded.querySelector("summary").focus();
  }
  if (unfolded || event.target.closest("dialog")) event.stopPropagation();
});

// What is too wide for its place says that it scrolls, and can be scrolled from the keyboard.
{
  const mark = () => {
    const boxes = [...document.querySelectorAll(".scroll")];
    const cut = boxes.map((box) => box.scrollWidth > box.clientWidth + 1);
    boxes.forEach((box, n) => {
      box.classList.toggle("cut", cut[n]);
      if (cut[n]) box.tabIndex = 0;
      else box.removeAttribute("tabindex");
    });
  };
  new MutationObserver(mark).observe(document.body, { childList: true, subtree: true });
  document.addEventListener("toggle", mark, true);
  window.addEventListener("resize", mark);
  mark();
}

document.addEventListener(
  "error",
  ({ target }) => target.alt && (target.alt = `Cannot show: ${target.alt}`),
  true,
);
