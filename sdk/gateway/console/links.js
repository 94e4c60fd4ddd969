// A page and all its state live in the address's fragment, so any view can be shared.

export function link(page, params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
  return `#/${page}${query && `?${query}`}`;
}

export const runLink = (id) => link("run", { id });

export function here() {
  const [page, ...query] = location.hash.slice(2).split("?");
  return { page, params: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}
