// What all filters share. Users' words are only ever read and written as text.
"use strict";

const all = (selector, within) => [...within.querySelectorAll(selector)];
const grouped = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Returns the words in the section's box. */
const wordsIn = (section) => (section.querySelector("input[type=search]")?.value ?? "").toLowerCase().split(/\s+/).filter(Boolean);

/** Says whether the word is the whole name, or the whole of it after a namespace or a kind. */
const isName = (name, word) => name === word || name.endsWith(`/${word}`);

/**
 * Returns the items whose `text` has every word. First come those whose `name` is one of the words, then those that
 * have one as a whole word, as `q1` is not in `q10`. Each gets that `rank`, and otherwise they keep their order.
 */
function matching(items, words) {
  const found = items.filter(({ text }) => words.every((word) => text.includes(word)));
  for (const item of found) {
    const hasWhole = (word) => item.text.split(/[\s,;:()]+/).some((each) => isName(each, word));
    item.rank = words.some((word) => isName(item.name, word)) ? 0 : words.every(hasWhole) ? 1 : 2;
  }
  return found.sort((one, other) => one.rank - other.rank);
}

/** Returns the groups with the best match first. Each has what was `found` in it, in the order of `matching`. */
const bestFirst = (groups) => groups.toSorted((one, other) => (one.found[0]?.rank ?? 3) - (other.found[0]?.rank ?? 3));

/** Makes these the element's children. Nothing is touched if they are already, so that the focus stays. */
function arrange(parent, children) {
  if (children.length === parent.children.length && children.every((child, place) => child === parent.children[place])) return;
  const fragment = new DocumentFragment();
  for (const child of children) fragment.append(child);
  parent.replaceChildren(fragment);
}
