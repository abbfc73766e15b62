#pragma once

#include <weft/site.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// Reads a site file's datasets, tensors, served models and the owner's terms into `site`. Loads
/// the files that the keys name.
void read_site_contents(const Setting& top, SiteConfig& site);

}  // namespace weft::job
