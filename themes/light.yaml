dark: false
background: "#fbfbf8"
surface: "#eceef1"
selection: "#d5e1f7"
border: "#b3bac7"
text: "#23272f"
muted: "#5f6877"
accent: "#2457c5"
busy: "#00707f"
good: "#26722d"
warning: "#8f5b00"
bad: "#bf2038"
owners: ["#00707f", "#7b3fc4", "#26722d", "#b04a00", "#2457c5", "#ad2a86", "#666b00", "#6f5540"]
