"""Pictures, exports, pages and the viewer."""
