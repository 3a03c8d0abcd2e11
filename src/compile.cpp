// The listing, the recorder, the passes and the replay of compiled functions, for the precompiled target.
#include "gradwell/compile/lister.hpp"
#include "gradwell/compile/plan_cache.hpp"

namespace gradwell::detail::compiler {

template ListingLane* make_listing_lane<void>(std::size_t);
template StaticLane* make_static_lane<void>(std::size_t);

}  // namespace gradwell::detail::compiler
