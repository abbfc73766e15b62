#pragma once

#include <weft/site_file.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// Reads `{ ca = ..., cert = ..., key = ..., crl = ... }`, in which `crl` may be left out.
TlsFiles read_tls(const Setting& table);

}  // namespace weft::job
