// Who a tab is. It never changes with another tab, and a new tab begins as the latest one did.
export function keep(key, value) {
  localStorage.setItem(key, value);
  sessionStorage.setItem(key, value);
  return value;
}

export function recall(key) {
  const value = sessionStorage.getItem(key) ?? localStorage.getItem(key) ?? "";
  sessionStorage.setItem(key, value);
  return value;
}
