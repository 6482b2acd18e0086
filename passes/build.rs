fn main() -> std::io::Result<()> {
    irc_fingerprint::emit()
}
