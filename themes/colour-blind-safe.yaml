# Good and bad are blue and orange, and warnings a much lighter yellow: no meaning rests on red against green.
dark: true
background: "#14161a"
surface: "#22252b"
selection: "#343b49"
border: "#4d5563"
text: "#e6e6e6"
muted: "#9aa0aa"
accent: "#c9b8ff"
busy: "#c4f0f5"
good: "#4aa8ff"
warning: "#f5e960"
bad: "#ff7a29"
owners: ["#56b4e9", "#e69f00", "#c4f0f5", "#cc79a7", "#2fbf94", "#c9b8ff", "#f0e0b0", "#8a97ff"]
