#pragma once

// The flags of the commands that talk to a lasting coordinator.

#include <CLI/CLI.hpp>
#include <weft/coordinator_client.hpp>

namespace weft::cli {

struct ClientFlags {
  std::string address;
  std::optional<std::filesystem::path> config;
  std::string proxy;
  TlsFiles tls;
  bool insecure = false;

  CoordinatorClient client() const;
};

/// Adds --to, and the flags for TLS. `flags` must live as long as the command's callback.
void add_client_flags(CLI::App& command, ClientFlags& flags);

/// Adds submit, jobs, logs, cancel, fetch and delete.
void add_queue_clients(CLI::App& app);

/// Prints the job's log until it has ended. Throws unless it has finished.
void follow_to_the_end(const CoordinatorClient& client, const std::string& id);

}  // namespace weft::cli
