// Every element is made here, and a string always becomes a text node. No markup is ever parsed.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("a.quiet", {href, onclick, style: {left: "5%"}}, ...children)`. Attributes and children that are empty are left out. */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replaces what an element holds. The keyboard's focus stays on the element with the same `data-key`. */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren();
  for (const child of present(children)) element.append(child);
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  return element;
}
