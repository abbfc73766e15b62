#pragma once

// When an authority signs. The same rules hold whether its key is on the coordinator or elsewhere.
// A request that breaks a rule gets a RequestRefused.

#include <chrono>

#include "actors/enrollment/proofs.hpp"
#include "actors/enrollment/record_folder.hpp"
#include "actors/net/issuer.hpp"

namespace weft::actors {

/// Throws unless the token of `record` is for this request's name and role, was not withdrawn, and
/// is unused or was used by this same request. It does not look at the date.
void check_token(const EnrollmentRecord& token, const ProvenRequest& request);
/// Throws if a certificate for the request's key has been revoked.
void check_not_revoked(const Issuer& issuer, const ProvenRequest& request);
/// Throws if the authority has given the holder's name a valid certificate of another role.
void check_one_role(const std::filesystem::path& authority, const Identity& holder);

/// Issues a first certificate.
Grant grant_application(const Issuer& issuer, const ProvenRequest& request,
                        std::chrono::seconds lifetime);
/// Uses up a token that check_token() has passed, and returns its certificate. The same request
/// gets the same certificate again. Hold the folder's lock.
Grant redeem_token(const Issuer& issuer, const RecordFolder& folder, EnrollmentRecord token,
                   const ProvenRequest& request);

/// Throws unless the old certificate is in the authority's issued/, has not expired, and no
/// certificate for its key is revoked.
void check_renewal(const Issuer& issuer, const ProvenRequest& request);
/// Calls check_renewal(). Then returns a renewal that was issued before, if it is not yet due for
/// renewal itself, and otherwise issues one.
Grant grant_renewal(const Issuer& issuer, const ProvenRequest& request);

}  // namespace weft::actors
