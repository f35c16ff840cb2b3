dark: true
background: "#12151c"
surface: "#1d222d"
selection: "#2c3852"
border: "#3d4659"
text: "#d8dee9"
muted: "#8691a6"
accent: "#7aa2f7"
busy: "#56c8d8"
good: "#8fcf7a"
warning: "#e5b567"
bad: "#f7768e"
owners: ["#56c8d8", "#bb9af7", "#8fcf7a", "#ff9e64", "#7aa2f7", "#f0a6d8", "#d4d97a", "#c2a68c"]
