#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>
#include <weft/authority.hpp>

namespace weft::cli {

/// Adds `token`, `sign` and `renew` to `weft certs`.
void add_certs_of_enrollment(CLI::App& certs);

/// Adds --role, which takes the name of one of `roles`.
CLI::Option* add_role(CLI::App& command, CertificateRole& target,
                      const std::vector<CertificateRole>& roles);
/// Adds --days, for a certificate's lifetime.
void add_days(CLI::App& command, int& days, int usual, const std::string& help);

}  // namespace weft::cli
