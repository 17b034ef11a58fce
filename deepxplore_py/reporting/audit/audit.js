"use strict";

// Enlarges a sample, and steps through the rest of its group.
const dialog = document.querySelector("dialog");
let group = [];
let at = 0;

function show(position) {
  at = (position + group.length) % group.length;
  const parts = group[at].querySelectorAll("img, figcaption");
  dialog.querySelector("figure").replaceChildren(...[...parts].map((part) => part.cloneNode(true)));
  dialog.querySelector("output").textContent = `${at + 1} of ${group.length}`;
}

document.addEventListener("click", ({ target }) => {
  const sample = target.closest(".samples figure");
  if (sample && target.closest("button")) {
    group = [...sample.closest(".listing").querySelectorAll("figure")];
    show(group.indexOf(sample));
    dialog.showModal();
  } else if (target.dataset.step) {
    show(at + Number(target.dataset.step));
  }
});

dialog.addEventListener("keydown", ({ key }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step) show(at + step);
});
