#pragma once

#include <weft/site.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// Gives `site` what its file publishes, and the terms. Loads the files that the keys name.
void read_published(const Setting& top, SiteConfig& site);

}  // namespace weft::job
