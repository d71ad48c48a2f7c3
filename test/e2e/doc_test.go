// Package e2e runs the real plugin and image against the lab's clusters and its MinIO.
package e2e
