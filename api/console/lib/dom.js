// Building and updating elements. A string child is always text: nothing here can parse markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const TYPING_PAUSE_MS = 300;

/** `h("a.button", { href, onclick }, "Text")`. Null, undefined and false attributes and children are left out. */
export function h(selector, ...contents) {
  return build(selector, contents, (tag) => document.createElement(tag));
}

export function svg(selector, ...contents) {
  return build(selector, contents, (tag) => document.createElementNS(SVG_NAMESPACE, tag));
}

export function fill(parent, ...children) {
  parent.replaceChildren(...present(children));
}

/**
 * Like `fill`, but changes only what differs, so focus and selected text survive a refresh.
 * Old elements stay in place of new ones, so the children must have no listeners: see `onPress`.
 */
export function patch(parent, ...children) {
  const fresh = document.createDocumentFragment();
  fresh.append(...present(children));
  patchChildren(parent, fresh);
}

/** Handles every button inside `parent` that has the attribute `data-NAME`, now or later. */
export function onPress(parent, name, handle) {
  function pressOf(event) {
    const button = event.target.closest(`button[data-${name}]`);
    return button && { button, value: button.dataset[name] };
  }
  let held = null; // `patch` can give a button another value while it is held down
  parent.addEventListener("pointerdown", (event) => (held = pressOf(event)));
  parent.addEventListener("keydown", (event) => {
    if (!event.repeat) held = event.key === " " ? pressOf(event) : null;
  });
  parent.addEventListener("click", (event) => {
    const clicked = pressOf(event);
    const press = event.isTrusted && held?.button === clicked?.button ? held : clicked;
    held = null;
    if (press && press.button.ariaDisabled !== "true") handle(press.value, event);
  });
}

/** It runs one `action` at a time. Unlike `disabled`, `aria-disabled` leaves the focus where it is. */
export function busyButton(selector, label, action) {
  const button = h(selector, { type: "button", onclick: press }, label);
  async function press() {
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true";
    try {
      await action();
    } finally {
      button.ariaDisabled = null;
    }
  }
  return button;
}

/** The result calls `act` once typing has paused. Its `cancel` forgets a call that is waiting. */
export function afterTyping(act) {
  let timer;
  const cancel = () => clearTimeout(timer);
  function wait() {
    cancel();
    timer = setTimeout(act, TYPING_PAUSE_MS);
  }
  return Object.assign(wait, { cancel });
}

/** Tokens can arrive faster than a page can be laid out, so however often the result is called, `draw` waits. */
export function oncePerFrame(draw) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      draw();
    });
  };
}

function build(selector, contents, create) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = contents[0]?.constructor === Object ? contents.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...present(contents));
  return element;
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

function present(children) {
  return children.flat(Infinity).filter((child) => isPresent(child) && child !== "");
}

function patchChildren(parent, freshParent) {
  const [old, fresh] = [[...parent.childNodes], [...freshParent.childNodes]];
  fresh.forEach((node, index) => (old[index] ? patchNode(old[index], node) : parent.append(node)));
  for (const node of old.slice(fresh.length)) node.remove();
}

function patchNode(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || !(old instanceof Element)) return old.replaceWith(fresh);
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the user's choice.
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  patchChildren(old, fresh);
}
