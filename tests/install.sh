# Installs missing programs with the system's package manager. Sourced by the `run` scripts.

install_package() {
  local package=$1 sudo=
  [ "$(id -u)" = 0 ] || sudo=sudo
  echo "Installing $package with the system's package manager." >&2
  if command -v apt-get >/dev/null; then
    $sudo apt-get update -qq && $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$package"
  elif command -v brew >/dev/null; then
    brew install "${package%-server}"
  elif command -v dnf >/dev/null; then
    $sudo dnf install -y "${package%-server}"
  elif command -v pacman >/dev/null; then
    $sudo pacman -S --noconfirm "${package%-server}"
  elif command -v apk >/dev/null; then
    $sudo apk add "${package%-server}"
  else
    echo "Found no package manager. Install $package and run this again." >&2
    return 1
  fi >&2
}

# need PROGRAM PACKAGE
need() {
  command -v "$1" >/dev/null || install_package "$2"
}

need_redis() {
  [ -n "${REDIS_SERVER:-}" ] || need redis-server redis-server
}
