dark: true
background: "#000000"
surface: "#1c1c1c"
selection: "#0030a0"
border: "#c0c0c0"
text: "#ffffff"
muted: "#d0d0d0"
accent: "#ffff00"
busy: "#00ffff"
good: "#40ff40"
warning: "#ffc040"
bad: "#ff9090"
owners: ["#00ffff", "#ff9cff", "#40ff40", "#ffb070", "#a0b8ff", "#ffff00", "#b0ffd0", "#e8d0b0"]
