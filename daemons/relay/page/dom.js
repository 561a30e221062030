// Strings enter the page only as text nodes. Its security policy refuses every other way.

/** What could reorder or hide the prose around it. */
const DISRUPTIVE = /([^\P{Cc}\n\r\t]+|\p{Bidi_Control}+)/u;
/** All that leaves no ink of its own, but for the plain space. */
const INKLESS = /(\n|\t|(?:(?![ \n\t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc]){1,64})/u;

/** @type {WeakMap<Element, string>} */
const rowKeys = new WeakMap();

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {...(Node | string | null | false)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);

  if (className) element.className = className;
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** Leaves the same text alone, or a live region would be read out again. @param {Node} node @param {string} text */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** @param {HTMLElement} notice @param {string} text @param {"" | "good" | "bad"} tone */
export function setNotice(notice, text, tone = "") {
  notice.className = `notice ${tone}`;
  setText(notice, text);
}

/** Unlike `disabled`, this does not take the focus away. @param {HTMLElement} button @param {boolean} isUsable */
export function setUsable(button, isUsable) {
  button.setAttribute("aria-disabled", String(!isUsable));
}

/** @param {HTMLElement} button @param {() => unknown} act */
export function onPress(button, act) {
  button.onclick = () => button.getAttribute("aria-disabled") !== "true" && act();
  return button;
}

/** @param {string} characters */
function mark(characters) {
  if (characters === "\n") return make("span", "newline", characters);
  if (characters === "\t") return make("span", "tab", characters);

  const codes = Array.from(characters, (c) => (c.codePointAt(0) ?? 0).toString(16).toUpperCase());
  return make("mark", "", codes.map((code) => `U+${code.padStart(4, "0")}`).join(" "));
}

/** @param {string} text @param {RegExp} pattern */
function reveal(text, pattern) {
  const fragment = new DocumentFragment();

  text.split(pattern).forEach((part, i) => part && fragment.append(i % 2 ? mark(part) : part));
  return fragment;
}

/** For what is read. @param {string | null} text */
export function prose(text) {
  return reveal(text ?? "", DISRUPTIVE);
}

/** For what is approved: every character shows. @param {string | null} text */
export function exact(text) {
  return reveal(text ?? "", INKLESS);
}

/**
 * Makes a row for each item that is new or has changed. The others keep their selection and focus.
 * @template T
 * @param {HTMLElement} list @param {T[]} items @param {(item: T) => HTMLElement} makeRow
 */
export function showRows(list, items, makeRow) {
  const old = new Map(Array.from(list.children, (row) => [rowKeys.get(row), row]));
  const rows = items.map((item) => {
    const key = JSON.stringify(item);
    const row = old.get(key) ?? makeRow(item);

    old.delete(key);
    rowKeys.set(row, key);
    return row;
  });

  for (const row of [...list.children]) if (!rows.includes(row)) row.remove();
  rows.forEach((row, i) => list.children[i] === row || list.insertBefore(row, list.children[i] ?? null));
}

/**
 * Shows one of index.html's screens, in place of whatever is there.
 * @param {string} id
 */
export function showScreen(id) {
  const screen = byId(id);

  if (!screen.hidden) return;
  for (const each of document.querySelectorAll("main > *")) each.toggleAttribute("hidden", each !== screen);
  /** @type {HTMLElement | null} */ (screen.querySelector(":scope > h2"))?.focus();
}

/** Keeps what is typed into a field through a reload of this tab. */
export class Draft {
  /** @param {HTMLTextAreaElement} field @param {string} key */
  constructor(field, key) {
    this.field = field;
    this.key = key;
    field.value = sessionStorage.getItem(key) ?? "";
    field.addEventListener("input", () => sessionStorage.setItem(key, field.value));
  }

  get isEmpty() {
    return this.field.value.trim() === "";
  }

  /**
   * A reload on the way must not offer the text again, as if it had not been sent.
   * @param {(text: string) => Promise<void>} send
   */
  async submit(send) {
    sessionStorage.removeItem(this.key);
    this.field.readOnly = true;
    try {
      // The round trip replaces half a surrogate pair, which JSON would carry and UTF-8 cannot.
      await send(new TextDecoder().decode(new TextEncoder().encode(this.field.value)));
      this.field.value = "";
    } catch (error) {
      sessionStorage.setItem(this.key, this.field.value);
      throw error;
    } finally {
      this.field.readOnly = false;
    }
  }
}
