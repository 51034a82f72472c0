async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  // Over plain HTTP, browsers have that interface only on localhost.
  document.addEventListener("copy", (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }, { once: true });
  return document.execCommand("copy");
}

for (const button of document.querySelectorAll("button[type=button]")) {
  const codes = button.closest(".copy, .requests").querySelectorAll("code");
  const label = button.textContent;
  button.hidden = false;
  button.addEventListener("click", async () => {
    const copied = await copy(Array.from(codes, (code) => code.textContent).join("\n"));
    button.textContent = copied ? "Copied" : "Select it";
    setTimeout(() => { button.textContent = label; }, 2000);
  });
}

// The overview reloads itself, but not under someone who is using the keyboard or has selected text.
if (document.querySelector("#past")) {
  setInterval(() => {
    if (!document.querySelector(":focus-visible") && getSelection().isCollapsed) location.reload();
  }, 60000);
}
